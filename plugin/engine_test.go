//go:build unix

package plugin_test

import (
	"strings"
	"testing"
)

// paintWith is a function that replaces the value "plain" by a text, in which the shell expands variables.
func paintWith(text string) string { return `sed "s/plain/` + text + `/"` }

// paintedBy runs eval on a package with one plain value, and returns what the function made of it.
func (w clusterWorkspace) paintedBy(flags ...string) string {
	w.Helper()
	w.write(files{"pkg/a.yaml": thing("A", "a", "value: plain\n")})
	stdout, _ := w.run(0, append([]string{"eval", "pkg", "-o", "unwrap"}, flags...)...)
	_, value, _ := strings.Cut(stdout, "value: ")
	return strings.TrimSpace(value)
}

func TestATagRangeChoosesTheHighestVersion(t *testing.T) {
	w := enterCluster(t, nil)
	for _, tag := range []string{"v1.2.0", "v1.10.1", "v2.0.0", "latest"} {
		w.registry.Push("paint:"+tag, paintWith(tag))
	}
	equal(t, w.paintedBy("-i", "paint", "--tag", "^1.1"), "v1.10.1")
	w.says(1, `is in the range "~3"`, "eval", "pkg", "-i", "paint", "--tag", "~3")

	w.write(files{"pkg/Kptfile": kptfile("pkg", "pipeline: {mutators: [{image: paint, tag: '>=1 <2'}]}\n")})
	w.says(0, "value: v1.10.1", "render", "pkg", "-o", "unwrap")
}

func TestAFreshPodIsDeletedAndANamedOneIsUsed(t *testing.T) {
	w := enterCluster(t, nil)
	w.registry.Push("paint:v1.0.0", paintWith("$POD"))
	warm := w.paintedBy("-i", "paint:v1.0.0")
	if fresh := w.paintedBy("-i", "paint:v1.0.0", "--fresh"); fresh == warm {
		t.Errorf("--fresh ran in the warm pod %s", warm)
	}
	pods := w.node.List()
	if len(pods) != 1 || pods[0].Name != warm {
		t.Fatalf("%d pods are left", len(pods))
	}
	equal(t, w.paintedBy("--pod", warm), warm)
	w.says(1, `"absent" not found`, "eval", "pkg", "--pod", "absent")
}

func TestCreateKeepsAPodThatACallWouldDelete(t *testing.T) {
	w := enterCluster(t, nil)
	stdout, stderr := w.run(0, "create", "paint:dev", "--entrypoint", "cat")
	pods := w.node.List()
	if len(pods) != 1 {
		t.Fatalf("there are %d pods", len(pods))
	}
	equal(t, stdout, "pod/"+pods[0].Name+" ready\n")
	equal(t, strings.Contains(stderr, "only --pod and"), true)
}

func TestAClusterThatCannotBeUsedSaysWhy(t *testing.T) {
	content := files{"pkg/a.yaml": thing("A", "a", "value: plain\n")}
	w := enterCluster(t, content)
	w.registry.Push("paint:v1.0.0", paintWith("blue"))
	for want, flags := range map[string][]string{
		"cannot reach the cluster at 127.0.0.1:1": {"--server", "https://127.0.0.1:1"},
		`context "absent"`:                        {"--context", "absent"},
		`namespaces "absent" not found`:           {"-n", "absent"},
	} {
		w.says(1, want, append([]string{"eval", "pkg", "-i", "paint:v1.0.0"}, flags...)...)
	}
	w.holds("pkg", content)
}

func TestVerbosityShowsDecisionsAndCallsButNoData(t *testing.T) {
	w := enterCluster(t, files{"pkg/a.yaml": thing("A", "a", "value: in-a-resource\n")})
	w.registry.Push("cat:dev", "cat")
	eval := []string{"eval", "pkg", "-i", "cat:dev", "-e", "KEY=in-a-variable"}
	_, cold := w.run(0, append(eval, "-v=4")...)
	_, warm := w.run(0, append(eval, "-v=6")...)

	const call = "Sending a call"
	for _, want := range []string{"Built the pods' spec", "Resolved the tag", "The pod exists", "Connected to a pod"} {
		if !strings.Contains(cold, want) {
			t.Errorf("-v=4 lacks %q:\n%s", want, cold)
		}
	}
	if strings.Contains(cold, call) || !strings.Contains(warm, call) {
		t.Errorf("only -v=6 should show a call:\n%s\n%s", cold, warm)
	}
	if strings.Contains(cold+warm, "in-a-") {
		t.Errorf("the log holds the user's data:\n%s\n%s", cold, warm)
	}
}
