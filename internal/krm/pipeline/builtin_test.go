package pipeline

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
)

func readResources(t *testing.T, text string) []*krm.Resource {
	t.Helper()
	resources, err := krm.ReadStream(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return resources
}

func TestAnExistingPackageContextKeepsItsOtherKeys(t *testing.T) {
	const before = kptfileHeader + "metadata:\n  name: shop\n---\n" +
		"apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: kptfile.kpt.dev\ndata:\n  name: example\n  mine: kept\n"
	var after []*krm.Resource
	for _, item := range generateContexts(readResources(t, before)) {
		after = append(after, item.Resource)
	}
	got, err := krm.Unwrap(after)
	if diff := cmp.Diff(strings.Replace(before, "example", "shop", 1), string(got)); diff != "" || err != nil {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestAttribution(t *testing.T) {
	const key = "cnrm.cloud.google.com/blueprint"
	for name, c := range map[string]struct{ group, before, disable, want string }{
		"unmarked":        {group: "sql.cnrm.cloud.google.com", want: "krm-fn"},
		"another's mark":  {group: "sql.cnrm.cloud.google.com", before: "mine", want: "mine,krm-fn"},
		"kpt's order":     {group: "sql.cnrm.cloud.google.com", before: "kpt-pkg-live", want: "kpt-pkg-fn-live"},
		"marked already":  {group: "sql.cnrm.cloud.google.com", before: "krm-fn", want: "krm-fn"},
		"switched off":    {group: "sql.cnrm.cloud.google.com", disable: "1"},
		"any other group": {group: "apps"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("KRM_DISABLE_ATTRIBUTION", c.disable)
			text := "apiVersion: " + c.group + "/v1\nkind: A\nmetadata:\n  name: a\n  annotations:\n    " + key + ": '" + c.before + "'\n"
			if got, _ := addAttribution(readResources(t, text))[0].Annotation(key); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
