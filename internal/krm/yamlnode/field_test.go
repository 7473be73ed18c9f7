package yamlnode_test

import (
	"strings"
	"testing"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

func TestLineOfField(t *testing.T) {
	const text = `# 1
kind: Pod
metadata:
  labels:
    app: a
    app.kubernetes.io/name: a
spec:
  containers:
  - name: first
    args:
    - a
    - b
  - name: second
    image: i
`
	original, err := yamlnode.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	injected, err := yamlnode.Parse([]byte(strings.Replace(text, "  - name: first", "  - name: new\n  - name: first", 1)))
	if err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]int{
		"": 2, "absent.a": 2, "kind.a[": 2, "..": 2, "[": 2,
		"metadata.labels.app":                       5,
		"metadata.labels.app.kubernetes.io/name":    6,
		"metadata.labels['app.kubernetes.io/name']": 6,
		"/metadata/labels/app.kubernetes.io~1name":  6,
		".metadata.labels.absent":                   4,
		"$.spec.containers[0].image":                8,
		"spec.containers[1].args[1]":                12,
		"spec.containers.2.image":                   14,
		"spec.containers.[name=second].image":       14,
		"spec.containers[second].resources.limits":  13,
		"spec.containers[9]":                        8,
		"spec.containers[-1]":                       8,
	} {
		if got := new(yamlnode.FieldFinder).Line(original[0].Content[0], injected[0].Content[0], path); got != want {
			t.Errorf("%q is on line %d, want %d", path, got, want)
		}
	}
}
