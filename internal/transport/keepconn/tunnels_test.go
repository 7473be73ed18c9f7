//go:build unix

package keepconn

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/testcluster"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// startEcho starts a pod named fn, whose function prints a word.
func startEcho(t *testing.T, node *testcluster.Node, word string) tunnelRequest {
	t.Helper()
	function := corev1.Container{
		Name:    templating.FunctionContainer,
		Image:   "echo",
		Command: []string{"/" + templating.ToolsVolume + "/wrapper-server", "--", "printf", word},
	}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "fn"}, Spec: corev1.PodSpec{Containers: []corev1.Container{function}}}
	pod, err := node.Pods().Create(t.Context(), pod, metav1.CreateOptions{})
	must(t, err)
	testcluster.Await(t, "the pod to run", func() bool { return node.List()[0].Status.Phase == corev1.PodRunning })
	return tunnelRequest{To: dial.Endpoint{Namespace: pod.Namespace, Pod: pod.Name, Port: evaluator.Port}, UID: pod.UID}
}

// call returns the function's output, or else the error.
func call(t *testing.T, route dial.Route, target dial.Target) string {
	t.Helper()
	defer route.Close()
	conn, err := dial.Open(t.Context(), route, target)
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	out, err := conn.Evaluate(t.Context(), evaluator.Call{})
	if err != nil {
		return err.Error()
	}
	return string(out.Stdout)
}

func TestCallsGoThroughTheKeptTunnel(t *testing.T) {
	node := testcluster.NewNode(t)
	pod := startEcho(t, node, "first")
	end := share(t)
	c, _ := command(t, testcluster.Config())
	check := func(what string, route dial.Route, want string, tunnels int) {
		t.Helper()
		got := call(t, route, dial.Target{PodUID: string(pod.UID)})
		var status Status
		_ = c.server.ask(t.Context(), http.MethodGet, "/status", nil, &status) // A server that has ended has no tunnels.
		if got != want || status.Tunnels != tunnels {
			t.Errorf("%s: got %q and %d tunnel(s)", what, got, status.Tunnels)
		}
	}
	check("a route of its own", c.OwnRoute(pod.To), "first", 0)
	check("a direct config", dial.PortForward(c.OwnConfig(), pod.To), "first", 0)
	check("by name", c.Route(pod.To, ""), "first", 1)
	check("by UID", c.Route(pod.To, pod.UID), "first", 1)

	want := "the connection ended before the function did: the call is for pod other, and this is pod " + string(pod.UID)
	if got := call(t, c.Route(pod.To, pod.UID), dial.Target{PodUID: "other"}); got != want {
		t.Errorf("a call that fails before its first message: got %q", got)
	}

	must(t, node.Pods().Delete(t.Context(), "fn", *metav1.NewDeleteOptions(0)))
	if _, err := c.Route(pod.To, "next").Open(t.Context()); fmt.Sprint(err) != `pods "fn" not found` {
		t.Errorf("a pod that is gone: got %v", err)
	}
	pod = startEcho(t, node, "second")
	check("a new pod of the same name", c.Route(pod.To, pod.UID), "second", 1)
	end()
	testcluster.Await(t, "the server to end", func() bool { return !c.server.isAlive() })
	check("without the server", c.Route(pod.To, pod.UID), "second", 0)
}

func TestATunnelIsRenewedOnlyIfItIsUsedAndStillAllowed(t *testing.T) {
	pod := startEcho(t, testcluster.NewNode(t), "word")
	for name, c := range map[string]struct{ isUsed, isRevoked, isKept bool }{
		"used":    {isUsed: true, isKept: true},
		"unused":  {},
		"revoked": {isUsed: true, isRevoked: true},
	} {
		t.Run(name, func(t *testing.T) {
			set := newTunnelSet(t.Context(), "key", testcluster.Config())
			defer set.closeAll()
			must(t, set.open(t.Context(), pod))
			host := tunnelHost("key", pod.To)
			old := set.tunnelFor(pod)
			if c.isUsed {
				set.take(host).calls.Done()
			}
			if c.isRevoked {
				set.config = testcluster.Config()
				set.config.Impersonate.UserName = "nobody"
			}
			set.renew(old)
			renewed := set.take(host)
			if renewed == old || (renewed != nil) != c.isKept {
				t.Errorf("got the tunnel %p after %p", renewed, old)
			}
			if renewed != nil {
				renewed.calls.Done()
			}
			testcluster.Await(t, "the old tunnel to close", old.isBroken)
		})
	}
}

func TestARefusedTunnelKeepsItsReason(t *testing.T) {
	pod := startEcho(t, testcluster.NewNode(t), "word")
	share(t)
	config := testcluster.Config()
	config.Impersonate.UserName = "nobody"
	c, _ := command(t, config)
	if _, err := c.Route(pod.To, pod.UID).Open(t.Context()); problem.ReasonOf(err) != problem.PodsForbidden {
		t.Errorf("got %v", err)
	}
}

func TestACallWithNoTunnelIsLostBeforeItStarts(t *testing.T) {
	pod := startEcho(t, testcluster.NewNode(t), "word")
	share(t)
	c, _ := command(t, testcluster.Config())
	conn, err := dial.Connect(t.Context(), c.Route(pod.To, pod.UID), dial.Target{})
	must(t, err)
	defer conn.Close()
	// New credentials close the tunnels of the old ones.
	must(t, c.server.ask(t.Context(), http.MethodPut, "/credentials", credentialsRequest{Access: c.base}, nil))
	_, err = conn.Evaluate(t.Context(), evaluator.Call{})
	if lost, ok := errors.AsType[*evaluator.LostError](err); !ok || lost.Started || lost.Err.Error() != errNoTunnel.Error() {
		t.Errorf("got %v", err)
	}
}
