package krm_test

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
)

// pyYAML returns a filter that runs a Python program, or skips the test.
func pyYAML(t *testing.T, program string) function {
	if testing.Short() {
		t.Skip("starting Python takes time")
	}
	for _, python := range []string{"/usr/bin/python3", "python3"} {
		if exec.CommandContext(t.Context(), python, "-c", "import yaml").Run() != nil {
			continue
		}
		return func(input []byte) []byte {
			var stderr bytes.Buffer
			cmd := exec.CommandContext(t.Context(), python, "-X", "utf8", "-c", "import json, sys, yaml\n"+program)
			cmd.Stdin = bytes.NewReader(input)
			cmd.Stderr = &stderr
			output, err := cmd.Output()
			if err != nil {
				t.Fatalf("%v\n%s", err, &stderr)
			}
			return output
		}
	}
	if os.Getenv("CI") == "true" {
		t.Fatal("PyYAML is missing")
	}
	t.Skip("this needs Python with PyYAML")
	return nil
}

// trickyData has strings and numbers that some YAML reader takes for something else, as keys and as values.
func trickyData(seed uint64) map[string]any {
	random := rand.New(rand.NewPCG(seed, 2))
	pick := func(words string) string {
		all := strings.Split(words, "¦")
		return all[random.IntN(len(all))]
	}
	text := func() (s string) {
		if random.IntN(4) == 0 {
			return pick("¦y¦N¦yes¦No¦ON¦off¦true¦Null¦~¦=¦<<¦.inf¦-.Inf¦.NaN¦" +
				"22:22¦190:20:30.15¦1e3¦1e+06¦0o17¦089¦0x_f¦0b1¦1_000¦" +
				"2001-12-14¦2001-1-2¦2001-12-14t21:59:43.10-05:00¦2001-12-14 21:59:43.10 -5¦2001-13-45¦1e999¦---¦...")
		}
		alphabet := "0¦1¦7¦9¦22¦59¦.¦:¦_¦e¦E¦+¦-¦0x¦0o¦0b"
		if random.IntN(2) == 0 {
			alphabet = "a¦1¦ ¦\n¦\n¦\t¦\r¦#¦: ¦- ¦'¦\"¦\\¦[¦}¦,¦&¦*¦!¦|¦>¦%¦@¦?¦" +
				"é¦🚀¦\ue000¦\u0085¦\u00a0¦\u2028¦\ufeff¦\x7f¦\x1b"
		}
		for range 1 + random.IntN(5) {
			s += pick(alphabet)
		}
		return s
	}
	data := map[string]any{}
	for range 150 {
		number := pick("¦-") + pick("1¦7¦25¦9007199254740") + pick("¦.0¦.5¦.125") + pick("¦¦e3¦E2¦e+6¦e-7¦E+21")
		data[text()] = []any{text(), json.Number(number), map[string]any{text(): text()}}
	}
	return data
}

func TestEveryReaderGetsTheSameData(t *testing.T) {
	readers := map[string]function{
		"PyYAML": pyYAML(t, `
def strict(v):
    assert not isinstance(v, dict) or all(isinstance(k, str) for k in v), v
    for child in v.values() if isinstance(v, dict) else v if isinstance(v, list) else []: strict(child)
    return v
json.dump(strict(yaml.safe_load(sys.stdin)), sys.stdout)`),
		"Kubernetes": viaJSON,
		"YAML 1.2": func(text []byte) []byte {
			var value any
			must(0, yaml.Unmarshal(text, &value))
			return must(json.Marshal(value))
		},
	}
	throughPyYAML := pyYAML(t, "yaml.safe_dump(yaml.safe_load(sys.stdin), sys.stdout)")
	type object struct {
		Data  any
		Items []struct{ Data any }
	}
	decode := func(text []byte) any {
		var o object
		must(0, json.Unmarshal(text, &o))
		if len(o.Items) > 0 {
			return o.Items[0].Data
		}
		return o.Data
	}
	for seed := range uint64(4) {
		data := string(must(json.Marshal(trickyData(seed))))
		source := `{"apiVersion":"v1","kind":"Thing","metadata":{"name":"a"},"data":` + data + "}"
		jsonDir := create(t, files{"a.json": source})
		resources := must(read(jsonDir)).Resources
		yamlDir := create(t, files{"a.yaml": head + "data: old # stays\n"})
		must(0, eval(t, yamlDir, function(viaJSON).then(replacing(`"old"`, data))))
		written := snapshot(yamlDir)

		for what, text := range map[string][]byte{
			"sent":    must(krm.Exchange{Items: resources}.Send()),
			"printed": must(krm.Unwrap(must(krm.ReadStream(strings.NewReader(source))))),
			"written": []byte(written["a.yaml"]),
		} {
			for name, reader := range readers {
				t.Logf("seed %d, %s, to %s", seed, what, name)
				equal(t, decode(reader(text)), decode([]byte(source)))
			}
		}
		// PyYAML drops the quotes of "1e3" and "y", which are strings to it.
		for _, f := range []function{identity, throughPyYAML} {
			must(0, eval(t, jsonDir, f))
			holds(t, jsonDir, files{"a.json": source})
			must(0, eval(t, yamlDir, f))
			holds(t, yamlDir, written)
		}
	}
}

func TestWhatPyYAMLMakesOfBareValues(t *testing.T) {
	f := pyYAML(t, `
resources = yaml.safe_load(sys.stdin)
resources["items"][0].update(quote="no", new=["y", "1e3", "0o17", "12:30", 1e22])
yaml.safe_dump(resources, sys.stdout)`)
	const kept = "ports: 22:22\nat: 2001-12-14T21:59:43.123456789Z\nmode: 0755\nshort: y\nfloat: 1e3\n"
	dir := create(t, files{"a.yaml": head + kept + "flag: yes\nquote: no\n"})
	must(0, eval(t, dir, f))
	want := head + kept + "flag: yes\nquote: 'no'\nnew:\n- \"y\"\n- \"1e3\"\n- \"0o17\"\n- '12:30'\n- 1.0e+22\n"
	holds(t, dir, files{"a.yaml": want})
}

func TestAYAML11FunctionCanMakeABareValueAString(t *testing.T) {
	const edit = `
resources = yaml.safe_load(sys.stdin)
data = resources["items"][0]["data"]
data.update(country="NO", size="1_000", on=data.pop(True))
`
	const kept = "  flag: yes\n  count: 2_000\n  short: y\n"
	for name, test := range map[string]struct{ write, quote string }{
		"as YAML":       {write: `yaml.safe_dump(resources, sys.stdout)`, quote: "'"},
		"as JSON":       {write: `json.dump(resources, sys.stdout)`, quote: `"`},
		"in a new list": {write: `yaml.safe_dump(dict(kind="ResourceList", items=resources["items"]), sys.stdout)`, quote: "'"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := create(t, files{"a.yaml": head + "data:\n  country: NO\n  size: 1_000\n  on: push\n" + kept})
			must(0, eval(t, dir, pyYAML(t, edit+test.write)))
			changed := strings.ReplaceAll("data:\n  country: 'NO'\n  size: '1_000'\n  'on': push\n", "'", test.quote)
			holds(t, dir, files{"a.yaml": head + changed + kept})
		})
	}
}

func TestAStringThatMayBeAChangeIsRefused(t *testing.T) {
	before := files{"a.yaml": head + "flag: no\nv: old\n"}
	withoutProbe := function(viaJSON).then(replacing(`,"yamlVersionProbe":false`, "", "old", "new"))
	dir := create(t, before)
	refused(t, eval(t, dir, withoutProbe.then(replacing("false", `"no"`))), "a bare value such as no came back as a string")
	holds(t, dir, before)

	must(0, eval(t, dir, withoutProbe))
	holds(t, dir, files{"a.yaml": head + "flag: no\nv: new\n"})
}
