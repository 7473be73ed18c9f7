package evaluator_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"go.yaml.in/yaml/v3"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
)

const emptyList = "apiVersion: config.kubernetes.io/v1\nkind: ResourceList\nitems: []\n"

func inUTF16(text string, order binary.AppendByteOrder) []byte {
	var raw []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		raw = order.AppendUint16(raw, unit)
	}
	return raw
}

// parsesToNothing reports whether the YAML library, which kpt and kustomize use too, finds only null documents.
func parsesToNothing(text []byte) bool {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var doc yaml.Node
		err := decoder.Decode(&doc)
		if err != nil {
			return errors.Is(err, io.EOF)
		}
		if doc.Content[0].ShortTag() != "!!null" {
			return false
		}
	}
}

func TestOutputThatParsesToNothingIsSilent(t *testing.T) {
	pieces := []string{
		"", "null", "Null", "NULL", "~", "---", "--- ", "...", "# kind: ResourceList", " # \u010a", "%YAML 1.1", "\t", "  ",
		"!!null", `!!null "null"`, "!!null ''", "--- !<tag:yaml.org,2002:null> x", "&anchor", "!!null |-", "\ufeff", "word",
	}
	ends := []string{"\n", "\n", "\r\n", "\r", " ", "\u0085", "\u2028", "\n---\n"}
	random := rand.New(rand.NewPCG(1, 2))
	silent := 0
	for range 3000 {
		text := ""
		for range random.IntN(5) {
			text += pieces[random.IntN(len(pieces))] + ends[random.IntN(len(ends))]
		}
		for _, out := range [][]byte{[]byte(text), inUTF16(text, binary.LittleEndian), inUTF16(text, binary.BigEndian)} {
			if !parsesToNothing(out) {
				continue
			}
			silent++
			outcome := evaluator.Outcome{Stdout: out}
			if !outcome.IsSilent() {
				t.Fatalf("%q counts as output", out)
			}
		}
		if list := text + "\n---\n" + emptyList; !evaluator.HasData([]byte(list)) {
			t.Fatalf("%q counts as no output", list)
		}
	}
	if silent < 1000 {
		t.Errorf("only %d of the generated outputs parse to nothing", silent)
	}
}

func TestHasData(t *testing.T) {
	empty := []string{"{}", "[]", `""`, "--- {}\n--- [ null, ~ ]\n", "--- |\n", "\x00\x00", strings.Repeat("null\n---\n", 1000)}
	data := []string{"0", "false", "None", "nullable", "a:", "- a", `{"#":1}`, `"#"`, "# a\rb", "!!map {a: 1}", "\xff"}
	for _, out := range slices.Concat(empty, data) {
		if got, want := evaluator.HasData([]byte(out)), slices.Contains(data, out); got != want {
			t.Errorf("HasData(%.40q) = %t", out, got)
		}
	}
}

func TestNullItemsAreSilent(t *testing.T) {
	const item = "{kind: A, items: null}"
	for items, want := range map[string]bool{
		"null": true, "": true, "~": true, "{}": true, `""`: true, "# none\n": true,
		"[]": false, "[" + item + "]": false, "# none\n [" + item + "]": false,
	} {
		for _, format := range []string{
			"kind: ResourceList\nitems: %s\nfunctionConfig: {}\n",
			"---\n  items: %s\n  kind: List\n",
			`{"kind": "ResourceList", "items": %s}`,
		} {
			out := evaluator.Outcome{Stdout: fmt.Appendf(nil, format, items)}
			if out.IsSilent() != want {
				t.Errorf("IsSilent is %t for %q", !want, out.Stdout)
			}
		}
	}
	for _, text := range []string{"items:\n# first\n-\n  kind: A\nkind: ResourceList\n", `{"kind": "List", "items": [{"items": null}]}`} {
		if out := (evaluator.Outcome{Stdout: []byte(text)}); out.IsSilent() {
			t.Errorf("%q counts as no output", text)
		}
	}
}
