package testcluster

import (
	"context"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// A container is one pod's wrapper.
type container struct {
	t        *testing.T
	pod      *corev1.Pod
	listener *podListener
	log      containerLog
	// terminate simulates SIGTERM.
	terminate context.CancelFunc
	// uploaded is closed by markUploaded, when the pod has received the wrapper from its creator.
	uploaded     chan struct{}
	markUploaded func()
}

// newContainer returns a container that listens on loopback, and the context that its terminate ends.
func newContainer(t *testing.T, pod *corev1.Pod) (context.Context, *container, error) {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, nil, err
	}
	ctx, terminate := context.WithCancel(context.Background())
	c := &container{t: t, pod: pod, listener: &podListener{Listener: listener}, terminate: terminate, uploaded: make(chan struct{})}
	c.markUploaded = sync.OnceFunc(func() { close(c.uploaded) })
	return ctx, c, nil
}

// address returns where a connection to one of the pod's ports leads: to a backend that Expose has
// set for NAMESPACE:PORT, or else to the wrapper.
func (c *container) address(port string) string {
	if backend, ok := network.backends.Load(c.pod.Namespace + ":" + port); ok {
		return backend.(string)
	}
	return c.listener.Addr().String()
}

// kill simulates SIGKILL, as far as a caller can tell.
func (c *container) kill() {
	_ = c.listener.Close()
	c.listener.breakConnections()
	c.terminate()
}

// A containerLog keeps a wrapper's stderr.
type containerLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *containerLog) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(data)
}

func (l *containerLog) lines() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(strings.Lines(l.text.String()))
}

// A podListener can break its connections, as a pod's end or a network's fault does.
type podListener struct {
	net.Listener
	mu    sync.Mutex
	conns []net.Conn
}

func (l *podListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conns = append(l.conns, conn)
	return conn, nil
}

func (l *podListener) breakConnections() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conn := range l.conns {
		_ = conn.Close()
	}
	l.conns = nil
}
