package e2e

import (
	"fmt"
	"strings"
	"testing"
)

func TestCatalogFunctionsTakeListsAndNamelessResources(t *testing.T) {
	u := parallelUser(t)
	job := "apiVersion: batch/v1\nkind: Job\nmetadata:\n  generateName: sweep- # a hook\n  namespace: old\nspec:\n" +
		"  parallelism: 1\n  label: unset\n"
	content := map[string]string{
		"hooks.yaml": job + "---\n" + job,
		"roles.yaml": `apiVersion: rbac.authorization.k8s.io/v1
items:
# The readers.
- apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  metadata:
    name: a
    namespace: old
  rules: &rules
  - verbs: [get]

- metadata: {name: b, namespace: old}
  rules: *rules
kind: RoleList
`,
	}
	for name, text := range content {
		u.write("pkg/"+name, text)
	}
	u.write(
		"pkg/replace.yaml",
		"apiVersion: fn.kpt.dev/v1alpha1\nkind: ApplyReplacements\nmetadata:\n  name: copy\nreplacements:\n"+
			"- source: {kind: Role, name: b, fieldPath: metadata.name}\n  targets:\n  - select: {kind: Job}\n    fieldPaths: "+
			"[spec.label]\n",
	)
	u.write("pkg/Kptfile", kptfile(`mutators: [
    {image: "set-namespace:v0.4.5", configMap: {namespace: new}, exclude: [{resourceFileRegexp: "Kptfile|replace"}]},
    {image: "starlark:v0.5.5", configMap: {source: "[r['spec'].update(parallelism=2) for r in ctx.resource_list['items'] if r['kind'] == 'Job']"}},
    {image: "apply-replacements:v0.1.5", configRef: {kind: ApplyReplacements, name: copy}, when: "resources.exists(r, r.metadata.name == '')"},
    {image: "absent:v1.0.0", when: "resources.exists(r, r.metadata.namespace == 'old')"}]`))
	u.fn("render", "pkg").ok(`[SKIPPED] "`+catalog+`/absent:v1.0.0"`, "Successfully executed 3 function(s)")
	edits := strings.NewReplacer("old", "new", "parallelism: 1", "parallelism: 2", "unset", "b")
	for name, text := range content {
		equal(u, u.read("pkg/"+name), edits.Replace(text))
	}
	equal(u, len(u.pods()), 3)
}

func smallResources(count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, "---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: c%d\ndata:\n  k: old\n", i)
	}
	return text.String()
}
