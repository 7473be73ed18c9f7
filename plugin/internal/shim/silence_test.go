package shim

import (
	"errors"
	"testing"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

func TestOutputForSilence(t *testing.T) {
	const head = "apiVersion: config.kubernetes.io/v1\nkind: ResourceList\nitems:\n"
	item := func(annotation string) string {
		return "- {apiVersion: v1, kind: A, metadata: {name: a, annotations: {" + annotation + ": x}}}\n"
	}
	for name, c := range map[string]struct {
		input   string
		want    []string
		refused bool
	}{
		"no items":           {input: head},
		"kustomize":          {input: head + item("kustomize.config.k8s.io/id"), want: []string{"Pod/the-function-wrote-nothing"}},
		"kpt fn render":      {input: head + item(packagePathKey), want: []string{"A/a", "ConfigMap/the-function-wrote-nothing"}},
		"kpt fn eval":        {input: head + item("other"), refused: true},
		"only some of kpt's": {input: head + item(packagePathKey) + item("other"), refused: true},
		"invalid YAML":       {input: head + "- [", refused: true},
	} {
		t.Run(name, func(t *testing.T) {
			output, err := OutputForSilence([]byte(c.input))
			equal(t, errors.Is(err, ErrSilent), c.refused)
			var got []string
			if len(output) > 0 {
				list, err := krm.ParseList(output)
				check(t, err)
				for _, item := range list.Items {
					got = append(got, yamlnode.Text(item, "kind")+"/"+yamlnode.Text(item, "metadata", "name"))
				}
			}
			equal(t, got, c.want)
		})
	}
}
