//go:build unix

package plugin_test

import (
	"testing"

	"github.com/kubectl-fnrunner/fnrunner/internal/testcluster"
)

func TestMain(m *testing.M) { testcluster.Main(m) }

// A clusterWorkspace is a workspace whose commands reach a real API server with no webhook.
// Short image names resolve to its registry.
type clusterWorkspace struct {
	workspace
	node     *testcluster.Node
	registry testcluster.Registry
}

func enterCluster(t *testing.T, content files) clusterWorkspace {
	node := testcluster.NewNode(t)
	w := clusterWorkspace{workspace: enter(t, content), node: node, registry: testcluster.NewRegistry(t)}
	node.UseFromPlugin(t)
	t.Setenv("KPT_IMAGE_PREFIX", w.registry.Prefix())
	return w
}

func TestEvalRunsInOneWarmPodWithNoWebhook(t *testing.T) {
	w := enterCluster(t, files{"pkg/a.yaml": thing("A", "a", "value: first\n")})
	w.registry.Push("next:v1.0.0", `sed "s/second/third/; s/first/second/"`)

	_, cold := w.run(0, "eval", "pkg", "-i", "next:v1.0.0")
	_, warm := w.run(0, "eval", "pkg", "-i", "next:v1.0.0")

	equal(t, cold, warm+`Pods were created in the namespace "`+w.node.Namespace+`" of the context "test"`+"\n")
	w.holds("pkg", files{"pkg/a.yaml": thing("A", "a", "value: third\n")})
	equal(t, len(w.node.List()), 1)
	w.says(0, "calls served: 2;", "inspect", "next")
	w.says(0, "msg=serving", "logs", "next")
}
