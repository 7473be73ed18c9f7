package e2e

import (
	"fmt"
	"os"
	"path/filepath"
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

func TestAKilledWriteIsUndone(t *testing.T) {
	u := parallelUser(t)
	const count = 1000
	name := func(i int) string { return filepath.Join(u.dir, "many", fmt.Sprintf("%04d.yaml", i)) }
	changed := func() (n int) {
		for i := range count {
			n += strings.Count(u.read(name(i)), "blue")
		}
		return n
	}
	// The kill can come too late, so it is tried until it falls among the renames.
	u.await("a kill among the renames", func() bool {
		for i := range count {
			u.write(fmt.Sprintf("many/%04d.yaml", i), configMap)
		}
		before, err := os.Stat(name(1))
		u.must(err)
		job := u.start(plugin, "eval", "many", "--exec", "sed s/red/blue/")
		done := make(chan result, 1)
		go func() { done <- job.wait() }()
		for now := before; len(done) == 0 && os.SameFile(before, now); {
			now, _ = os.Stat(name(1))
		}
		_ = job.Process.Kill()
		<-done
		return changed() > 0 && changed() < count
	})
	u.write("many/0000.yaml", configMap+"# mine\n")
	u.fn("source", "many").fails("was interrupted")
	u.fn("eval", "many", "--exec", "cat", "--diff").fails("was interrupted")
	u.fn("eval", "many", "--exec", "cat").ok("an interrupted write to many was undone", "many/0000.yaml was left as it is")
	equal(u, changed(), 0)
	equal(u, u.read("many/0000.yaml"), configMap+"# mine\n")
	entries, err := os.ReadDir(filepath.Join(u.dir, "many"))
	u.must(err)
	equal(u, len(entries), count)
}

func TestTooLargeAnInputIsRefusedInLittleMemory(t *testing.T) {
	u := parallelUser(t)
	u.write("pkg/many.yaml", smallResources(1_000_000))
	for _, source := range []string{"pkg", "- <pkg/many.yaml"} {
		u.run("sh", "-c", "ulimit -v 2500000; exec kubectl-fnrunner eval --exec cat "+source).
			fails("over the limit of 5 million keys and values")
	}
}

func smallResources(count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, "---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: c%d\ndata:\n  k: old\n", i)
	}
	return text.String()
}
