//go:build unix

package dial_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/testcluster"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

func TestMain(m *testing.M) { testcluster.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startCat returns a running pod whose function is cat.
func startCat(t *testing.T) (*testcluster.Node, *corev1.Pod, dial.Endpoint) {
	t.Helper()
	node := testcluster.NewNode(t)
	function := corev1.Container{
		Name:    templating.FunctionContainer,
		Image:   "cat",
		Command: []string{"/" + templating.ToolsVolume + "/wrapper-server", "--", "cat"},
	}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "cat"}, Spec: corev1.PodSpec{Containers: []corev1.Container{function}}}
	pod, err := node.Pods().Create(t.Context(), pod, metav1.CreateOptions{})
	must(t, err)
	testcluster.Await(t, "the pod to run", func() bool { return node.List()[0].Status.Phase == corev1.PodRunning })
	return node, pod, dial.Endpoint{Namespace: pod.Namespace, Pod: pod.Name, Port: evaluator.Port}
}

// An upgradeProxy stands in front of the API server, and records the protocols that clients ask to upgrade to.
type upgradeProxy struct {
	config   *rest.Config
	mu       sync.Mutex
	upgrades []string
}

func newUpgradeProxy(t *testing.T, refused string) *upgradeProxy {
	t.Helper()
	config := testcluster.Config()
	config.NextProtos = []string{"http/1.1"}
	transport, err := rest.TransportFor(config)
	must(t, err)
	target, err := url.Parse(config.Host)
	must(t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.Transport = transport
	p := new(upgradeProxy)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.mu.Lock()
		p.upgrades = append(p.upgrades, r.Header.Get("Upgrade"))
		p.mu.Unlock()
		if r.Header.Get("Upgrade") == refused {
			http.Error(w, "not through this proxy", http.StatusBadRequest)
			return
		}
		forward.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	p.config = &rest.Config{Host: server.URL}
	return p
}

func (p *upgradeProxy) seen() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.upgrades)
}

func checkEcho(ctx context.Context, t *testing.T, conn *dial.Conn, text string) {
	t.Helper()
	out, err := conn.Evaluate(ctx, evaluator.Call{Stdin: []byte(text)})
	if err != nil || string(out.Stdout) != text {
		t.Errorf("sent %d bytes and got %d, %v", len(text), len(out.Stdout), err)
	}
}

func TestCallsShareOnePortForwardTunnel(t *testing.T) {
	_, pod, endpoint := startCat(t)
	for name, c := range map[string]struct {
		refused  string
		upgrades []string
	}{
		"by WebSocket":               {upgrades: []string{"websocket"}},
		"by SPDY if that is refused": {refused: "websocket", upgrades: []string{"websocket", "SPDY/3.1"}},
	} {
		t.Run(name, func(t *testing.T) {
			proxy := newUpgradeProxy(t, c.refused)
			route := dial.PortForward(proxy.config, endpoint)
			defer route.Close()
			for _, connect := range []func(context.Context, dial.Route, dial.Target) (*dial.Conn, error){dial.Connect, dial.Open} {
				conn, err := connect(t.Context(), route, dial.Target{PodUID: string(pod.UID), Ours: true})
				must(t, err)
				checkEcho(t.Context(), t, conn, "small")
				before := conn.BytesReceived()
				checkEcho(t.Context(), t, conn, strings.Repeat("large ", 1<<18))
				if received := conn.BytesReceived() - before; received == 0 || received > 1<<18 {
					t.Errorf("the large reply took %d bytes, and should be compressed", received)
				}
				conn.Close()
			}
			if got := proxy.seen(); !slices.Equal(got, c.upgrades) {
				t.Errorf("got the upgrades %q", got)
			}
			route.Close()
			if _, err := route.Open(t.Context()); !errors.Is(err, net.ErrClosed) {
				t.Errorf("a closed route gives %v", err)
			}
		})
	}
}

func TestALostConnectionIsNeverReopened(t *testing.T) {
	node, pod, endpoint := startCat(t)
	route := dial.PortForward(testcluster.Config(), endpoint)
	defer route.Close()
	conn, err := dial.Connect(t.Context(), route, dial.Target{})
	must(t, err)
	defer conn.Close()
	node.BreakConnections(pod)
	testcluster.Await(t, "a call that is lost before it starts", func() bool {
		_, err := conn.Evaluate(t.Context(), evaluator.Call{})
		lost, ok := errors.AsType[*evaluator.LostError](err)
		return ok && !lost.Started && strings.Contains(err.Error(), "the connection to the pod has ended")
	})
	again, err := dial.Connect(t.Context(), route, dial.Target{})
	must(t, err)
	defer again.Close()
	checkEcho(t.Context(), t, again, "the route still works")
}

func TestConnectChecksWhoAnswers(t *testing.T) {
	node, pod, endpoint := startCat(t)
	route := dial.PortForward(testcluster.Config(), endpoint)
	defer route.Close()
	_, err := dial.Connect(t.Context(), route, dial.Target{PodUID: "earlier"})
	if want := "the call is for pod earlier, and this is pod " + string(pod.UID); fmt.Sprint(err) != want {
		t.Errorf("another pod: got %v", err)
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	unused := dial.PortForward(testcluster.Config(), endpoint)
	defer unused.Close()
	if _, err := dial.Connect(cancelled, unused, dial.Target{}); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled: got %v", err)
	}
	must(t, node.Pods().Delete(t.Context(), pod.Name, *metav1.NewDeleteOptions(0)))
	testcluster.Await(t, "the node's reason", func() bool {
		conn, err := dial.Connect(t.Context(), route, dial.Target{})
		if err == nil {
			conn.Close()
		}
		return fmt.Sprint(err) == "connection refused"
	})
}

func TestPorchsWrapperHasNoStatus(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	server := grpc.NewServer()
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	route := dial.Address(listener.Addr().String())
	defer route.Close()
	conn, err := dial.Connect(t.Context(), route, dial.Target{})
	must(t, err)
	defer conn.Close()
	if status, err := conn.Greet(t.Context()); status != nil || err != nil || conn.Compress {
		t.Errorf("got %v, %v, and compression inside the cluster: %t", status, err, conn.Compress)
	}
}

func TestTheLogHasEachRequestAndNoSecret(t *testing.T) {
	_, _, endpoint := startCat(t)
	log := ktesting.NewLogger(ktesting.NopTL{}, ktesting.NewConfig(ktesting.Verbosity(6), ktesting.BufferLogs(true)))
	ctx := klog.NewContext(t.Context(), log)
	route := dial.PortForward(testcluster.Config(), endpoint)
	defer route.Close()
	conn, err := dial.Connect(ctx, route, dial.Target{Token: "secret"})
	must(t, err)
	defer conn.Close()
	checkEcho(ctx, t, conn, "secret")
	text := log.GetSink().(ktesting.Underlier).GetBuffer().String()
	for _, want := range []string{`Opening a port-forward tunnel pod="cat"`, "Wrapper/Status", `code="OK"`, "Wrapper/Run"} {
		if !strings.Contains(text, want) || strings.Contains(text, "secret") {
			t.Errorf("want %q and no secret in:\n%s", want, text)
		}
	}
}
