package krm_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
)

// The test fills a secret into a function's output unquoted, among characters that mean something to YAML.
func TestErrorsNeverQuoteAFunctionsOutput(t *testing.T) {
	const secret = "s3cret"
	const list = "apiVersion: config.kubernetes.io/v1\nkind: ResourceList\nitems:\n- apiVersion: v1\n  kind: A\n" +
		"  metadata: {name: a}\n  password: HERE\n"
	outputs := []string{list, "HERE", "HERE\n" + list, list + "HERE", head + "password: HERE", `{"kind": "ResourceList", "a": HERE}`}
	pieces := []string{
		secret, secret, "*" + secret, "&" + secret + " [*" + secret + "]", "{" + secret + ", " + secret + "}", "!" + secret,
		`{"` + secret + `": 1, "` + secret + `": 2}`, "@", `"`, "'", "\\", ": ", "\n", "\n  ", "\n---\n", "[", "%", "\t", "\xff",
	}
	random := rand.New(rand.NewPCG(3, 4))
	failures := 0
	for range 3000 {
		value := ""
		for range 1 + random.IntN(4) {
			value += pieces[random.IntN(len(pieces))]
		}
		out := []byte(strings.Replace(outputs[random.IntN(len(outputs))], "HERE", value, 1))
		reply, err := krm.ParseReply(out)
		if err == nil {
			_, err = krm.Exchange{}.Receive(reply)
		}
		_, porchErr := evaluator.Outcome{Stdout: out}.Reply("fn", 1<<20)
		for _, err := range []error{err, porchErr} {
			if err == nil {
				continue
			}
			failures++
			if strings.Contains(err.Error(), secret) {
				t.Fatalf("for the output %q, the error is: %v", out, err)
			}
		}
	}
	if failures < 2000 {
		t.Errorf("only %d of the generated outputs failed", failures)
	}
}

// The test puts a secret into each field of a returned item that an error may be about.
func TestErrorsNameAnItemOnlyOnceRevealed(t *testing.T) {
	const secret = "s3cret"
	item := func(top, annotations string) string {
		return "- {" + top + ", metadata: {name: " + secret + ", namespace: " + secret + ", annotations: {" + annotations + "}}}\n"
	}
	const typed = "apiVersion: v1, kind: " + secret
	const path = "config.kubernetes.io/path: "
	for name, items := range map[string]string{
		"no apiVersion":     item("kind: "+secret, ""),
		"an invalid index":  item(typed, "config.kubernetes.io/index: "+secret),
		"two paths":         item(typed, path+secret+"1, internal."+path+secret+"2"),
		"a path outside":    item(typed, path+"../"+secret),
		"a path into .git":  item(typed, path+".git/"+secret),
		"a directory":       item(typed, path+secret+"/"),
		"a quote in a path": item(typed, path+`'../"`+secret+`'`),
		"one place, twice":  item(typed, "") + item(typed, ""),
	} {
		t.Run(name, func(t *testing.T) {
			output := []byte("kind: ResourceList\nitems:\n" + items)
			_, err := krm.Exchange{}.Receive(must(krm.ParseReply(output)))
			refused(t, err, "the function's output, item ")
			equal(t, strings.Contains(err.Error(), secret), false)

			fault, ok := errors.AsType[*krm.OutputError](err)
			if !ok {
				t.Fatalf("%v is no OutputError", err)
			}
			fault.Reveal(output)
			refused(t, err, secret+"/"+secret+"/"+secret)
		})
	}
}

func TestAGeneratorMustReturnItsInput(t *testing.T) {
	say := func(text string) function { return func([]byte) []byte { return []byte(text) } }
	dropping := func(key string) function {
		return func(list []byte) []byte { return regexp.MustCompile(`(?m)^.*/`+key+`: .*\n`).ReplaceAll(list, nil) }
	}
	const inFileA = "  annotations: {config.kubernetes.io/path: a.yaml}\n"
	renaming := replacing("name: ", "name: new-")
	for name, test := range map[string]struct {
		f         function
		isRefused bool
	}{
		"a generator":                          {f: say(thing("new")), isRefused: true},
		"a generator with a path":              {f: say(thing("new") + inFileA), isRefused: true},
		"a generator whose output is in place": {f: say(thing("a")), isRefused: true},
		"one that makes all of its input":      {f: say(thing("a") + "---\n" + thing("b") + "---\n" + thing("c"))},
		"a function that rebuilds its input, in a namespace": {
			f: say(thing("a") + "  namespace: x\n---\n" + thing("b") + "  namespace: x\n"),
		},
		"a filter":                      {f: keeping(1)},
		"a filter that keeps nothing":   {f: keeping()},
		"a filter that drops ids":       {f: keeping(1).then(dropping("id"))},
		"a rename":                      {f: renaming},
		"a rename in JSON":              {f: renaming.then(viaJSON)},
		"a rename that drops ids":       {f: renaming.then(dropping("id"))},
		"a rename that drops seqindent": {f: renaming.then(dropping("seqindent"))},
	} {
		t.Run(name, func(t *testing.T) {
			exchange := krm.Exchange{Items: must(read(create(t, files{"a.yaml": thing("a"), "b.yaml": thing("b")}))).Resources}
			items := must(exchange.Receive(must(krm.ParseReply(test.f(must(exchange.Send()))))))
			equal(t, exchange.CheckInputReturned(items) != nil, test.isRefused)
		})
	}
}

func TestTheKptfileDoesNotCountAsReturnedInput(t *testing.T) {
	const kptfile = "apiVersion: kpt.dev/v1\nkind: Kptfile\nmetadata:\n  name: p\n"
	exchange := krm.Exchange{Items: must(read(create(t, files{"Kptfile": kptfile, "a.yaml": thing("a")}))).Resources}
	passedOn := kptfile + "  annotations: {internal.config.kubernetes.io/id: '1'}\n"
	items := must(exchange.Receive(must(krm.ParseReply([]byte(passedOn + "---\n" + thing("new"))))))
	refused(t, exchange.CheckInputReturned(items), "a generator must return its input too")
}

// A long list of results is parsed in batches, which must not show.
func TestLongListsOfResults(t *testing.T) {
	padding := strings.Repeat("x", 1000)
	var want []string
	var results, items strings.Builder
	for i := range 900 {
		want = append(want, fmt.Sprint("m", i))
		fmt.Fprintf(&results, "- message: m%d\n  severity: info\n  tags: {padding: %s}\n", i, padding)
		items.WriteString(asItem(thing(want[i]) + "padding: " + padding + "\n"))
	}
	itemsFirst := "apiVersion: v1\nkind: ResourceList\nitems:\n" + items.String() + "results:\n" + results.String()
	for name, output := range map[string]string{
		"after the items":  itemsFirst,
		"before the items": "apiVersion: v1\nkind: ResourceList\nresults:\n" + results.String() + "items:\n" + items.String(),
		"with an alias of another batch": strings.NewReplacer(
			"m1\n  severity: info", "m1\n  severity: &s info", "m400\n  severity: info", "m400\n  severity: *s").Replace(itemsFirst),
		"with an alias of an item": strings.NewReplacer(
			"name: m400\n", "name: &n m400\n", "message: m400\n", "message: *n\n").Replace(itemsFirst),
	} {
		t.Run(name, func(t *testing.T) {
			reply := must(krm.ParseReply([]byte(output)))
			var messages, names []string
			for _, result := range reply.Results {
				messages = append(messages, result.Message)
			}
			for _, item := range must(krm.Exchange{}.Receive(reply)) {
				names = append(names, item.Text("metadata", "name"))
			}
			equal(t, messages, want)
			equal(t, names, want)
		})
	}
	_, err := krm.ParseReply([]byte(strings.Replace(itemsFirst, "message: m400\n", "message: m400: a\n", 1)))
	refused(t, err, "line 5705: invalid YAML")
}

// Some libraries write an alias for a string that they have written before, even as a key.
func TestAnAliasAsAKeyOfOurAnnotationsIsRemoved(t *testing.T) {
	const key = "internal.config.kubernetes.io/path"
	content := files{"a.yaml": "note: " + key + "\n" + head}
	dir := create(t, content)
	must(0, eval(t, dir, replacing("note: ", "note: &k ", key+":", "*k :")))
	holds(t, dir, content)
}
