package krm_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
)

func TestAHookListThatHelmHasTakenApartIsRefused(t *testing.T) {
	const (
		hookList = "kind: List\nmetadata:\n  annotations: {helm.sh/hook: pre-delete}\nitems: []\n"
		file     = "postrenderer.helm.sh/postrender-filename: shop/a.yaml"
		plain    = "{apiVersion: v1, kind: Job, metadata: {name: j, annotations: {" + file + "}}}\n"
		intact   = "{apiVersion: v1, kind: List, metadata: {annotations: {helm.sh/hook: pre-delete, " + file + "}}, " +
			"items: [{apiVersion: v1, kind: Job, metadata: {name: k}}]}\n"
	)
	for name, c := range map[string]struct {
		template, manifests string
		refused             bool
	}{
		"the List is gone":       {template: hookList, manifests: plain, refused: true},
		"the List is there":      {template: hookList, manifests: intact + "---\n" + plain},
		"the List is not a hook": {template: "kind: List\nitems: []\n", manifests: plain},
		"there is no List":       {template: "kind: Job\n# helm.sh/hook\n", manifests: plain},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			if err := os.WriteFile(filepath.Join(dir, "a.yaml"), []byte(c.template), 0o644); err != nil {
				t.Fatal(err)
			}
			manifests, err := krm.ReadManifests(strings.NewReader(c.manifests), nil)
			if err != nil {
				t.Fatal(err)
			}
			if err := krm.CheckHooksInLists(manifests, dir); (err != nil) != c.refused {
				t.Errorf("got %v, want a refusal: %v", err, c.refused)
			}
		})
	}
}
