package krm_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

func TestReadStreamTakesPlacesFromAnnotations(t *testing.T) {
	annotated := func(annotations string) string { return head + "  annotations: {" + annotations + "}\n" }
	for name, test := range map[string]struct{ text, want string }{
		"none":    {head, "path  index 0"},
		"current": {annotated("internal.config.kubernetes.io/path: a.yaml, internal.config.kubernetes.io/index: '2'"), "path a.yaml index 2"},
		"legacy":  {annotated("config.kubernetes.io/path: b.yaml"), "path b.yaml index "},
		"a negative index": {
			annotated("config.kubernetes.io/index: '-1'"),
			`line 1: the annotation internal.config.kubernetes.io/index is "-1", which is not a position in a file`,
		},
		"no input":            {"\n", "it is empty; for no resources, give a ResourceList with `items: []`"},
		"no resource":         {head + "---\nreplicas: 1\n", "line 6: resource must have `apiVersion`"},
		"no resource as item": {"kind: ResourceList\nitems:\n- replicas: 1\n", "line 3: resource must have `apiVersion`"},
	} {
		t.Run(name, func(t *testing.T) {
			resources, err := krm.ReadStream(strings.NewReader(test.text))
			if err != nil {
				equal(t, err.Error(), test.want)
				return
			}
			path, _ := resources[0].Annotation("config.kubernetes.io/path")
			index, _ := resources[0].Annotation("internal.config.kubernetes.io/index")
			equal(t, "path "+path+" index "+index, test.want)
			equal(t, string(must(krm.Unwrap(resources))), head)
		})
	}
}

func TestReadConfig(t *testing.T) {
	t.Chdir(create(t, files{"one.yaml": utf16LE(head), "two.yaml": head + "---\n" + head, "values.yaml": "\nreplicas: 1\n"}))
	equal(t, must(krm.ReadConfig("one.yaml")).Text("metadata", "name"), "a")

	_, twoErr := krm.ReadConfig("two.yaml")
	_, valuesErr := krm.ReadConfig("values.yaml")
	var got []string
	for _, fault := range krm.FileErrors(errors.Join(twoErr, errors.New("of no file"), valuesErr)) {
		got = append(got, fmt.Sprint(fault.Location.Line, " ", fault))
	}
	equal(t, got, []string{
		"0 two.yaml: it must hold exactly one resource, and holds 2",
		"2 values.yaml: line 2: resource must have `apiVersion`",
	})
}

func TestParseObjectsTakesAnyDocuments(t *testing.T) {
	text := "kind: A\n---\n# nothing\n---\n" + listOf("List", "kind: B\n", "kind: C\n")
	var kinds []string
	for _, object := range must(krm.ParseObjects([]byte(text))) {
		kinds = append(kinds, yamlnode.Text(object, "kind"))
	}
	equal(t, kinds, []string{"A", "B", "C"})
}

func TestAListIsEncodedWithItsConfigAndResults(t *testing.T) {
	list := must(krm.ParseList([]byte("kind: ResourceList\nfunctionConfig: {a: 1}\n")))
	list.Results = yamlnode.Sequence(yamlnode.String("no"))
	const want = "apiVersion: config.kubernetes.io/v1\nkind: ResourceList\nitems: []\n" +
		"functionConfig:\n  {a: 1}\nresults:\n  - \"no\"\n"
	equal(t, string(must(list.Encode())), want)

	_, err := krm.ParseList([]byte(head))
	refused(t, err, "it is not a ResourceList")
}

func TestClassicMacLineEndsStay(t *testing.T) {
	text := strings.ReplaceAll(head+"\nv: old # why\n", "\n", "\r")
	dir := create(t, files{"a.yaml": text})
	must(0, eval(t, dir, replacing("old", "new")))
	holds(t, dir, files{"a.yaml": strings.Replace(text, "old", "new", 1)})
}
