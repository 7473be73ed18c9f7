package keepconn

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
)

const (
	maxTunnels = 256
	// connectLimit is the timeout of one attempt to connect to a pod.
	connectLimit = 15 * time.Second
)

var errNoTunnel = errors.New("the kept tunnel to the pod has closed")

// A tunnelSet holds an HTTP/2 connection to each pod, and forwards gRPC calls through them.
type tunnelSet struct {
	life   context.Context
	key    string
	config *rest.Config

	mu     sync.Mutex
	byHost map[string]*tunnel
}

// A tunnel is the connection to one pod. It keeps its route after a failed attempt, so that retries are cheap while a pod starts.
type tunnel struct {
	// The request's UID is guarded by the set's mutex.
	tunnelRequest
	route dial.Route
	since time.Time
	// connecting is a mutex that is held during an attempt to connect.
	connecting *semaphore.Weighted
	conn       atomic.Pointer[http.ClientConn]
	// skipsGreeting is set for a pod that was just listed as ready.
	skipsGreeting atomic.Bool
	// isWanted is set once a call has used this tunnel, or one that it replaces.
	isWanted atomic.Bool
	calls    sync.WaitGroup
}

func newTunnelSet(life context.Context, key string, config *rest.Config) *tunnelSet {
	return &tunnelSet{life: life, key: key, config: config, byHost: map[string]*tunnel{}}
}

func (s *tunnelSet) newTunnel(request tunnelRequest) *tunnel {
	t := &tunnel{
		tunnelRequest: request,
		route:         dial.PortForward(s.config, request.To),
		since:         time.Now(),
		connecting:    semaphore.NewWeighted(1),
	}
	time.AfterFunc(renewAfter, func() { s.renew(t) })
	return t
}

// open returns when calls can go to the pod.
func (s *tunnelSet) open(ctx context.Context, request tunnelRequest) error {
	t := s.tunnelFor(request)
	err := t.connect(ctx)
	if err != nil && request.UID == "" { // The pod may not exist yet, so do not keep a route for its name.
		s.swap(t, nil)
	}
	return err
}

// tunnelFor returns the pod's tunnel, which may not be connected yet.
func (s *tunnelSet) tunnelFor(request tunnelRequest) *tunnel {
	host := tunnelHost(s.key, request.To)
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.byHost[host]
	// A different UID means that the pod has been replaced by one of the same name.
	if t == nil || isTooOld(t.since) || (t.UID != request.UID && t.UID != "" && request.UID != "") || t.isBroken() {
		t = s.newTunnel(request)
		s.put(host, t)
	}
	if t.UID == "" {
		t.UID = request.UID
	}
	return t
}

// put replaces a host's tunnel, or removes it if t is nil. The caller must hold the mutex.
func (s *tunnelSet) put(host string, t *tunnel) {
	if old := s.byHost[host]; old != nil {
		go old.close()
	}
	delete(s.byHost, host)
	if t != nil {
		s.byHost[host] = t
	}
}

// swap puts a tunnel in the place of an old one, unless that has been replaced already.
func (s *tunnelSet) swap(old, t *tunnel) {
	host := tunnelHost(s.key, old.To)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byHost[host] == old {
		s.put(host, t)
	} else if t != nil {
		go t.close()
	}
}

// renew replaces a tunnel that is in use with a new one, and closes any other.
// The API server checks RBAC permissions only when a tunnel is opened.
func (s *tunnelSet) renew(old *tunnel) {
	s.mu.Lock()
	isKept := s.byHost[tunnelHost(s.key, old.To)] == old && old.isWanted.Load() && len(s.byHost) <= maxTunnels
	request := old.tunnelRequest
	s.mu.Unlock()
	log := klog.FromContext(s.life).V(4)
	if !isKept || old.isBroken() || s.life.Err() != nil {
		log.Info("Closing a tunnel that is unused or broken", "pod", request.To.Pod)
		s.swap(old, nil)
		return
	}
	t := s.newTunnel(request)
	t.isWanted.Store(true)
	if err := t.connect(s.life); err != nil {
		log.Info("Closing a tunnel that could not be renewed", "pod", request.To.Pod, "err", err)
		t.close()
		t = nil
	}
	s.swap(old, t)
}

func (s *tunnelSet) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	count := 0
	for _, t := range s.byHost {
		if t.conn.Load() != nil && !t.isBroken() {
			count++
		}
	}
	return count
}

func (s *tunnelSet) closeAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for host := range s.byHost {
		s.put(host, nil)
	}
}

// take returns a host's open tunnel for one call, or nil. The caller must then call calls.Done.
func (s *tunnelSet) take(host string) *tunnel {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.byHost[host]
	if t == nil || t.conn.Load() == nil || isTooOld(t.since) {
		return nil
	}
	t.isWanted.Store(true)
	t.calls.Add(1)
	return t
}

func (s *tunnelSet) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	t := s.take(r.Host)
	if t == nil {
		failCall(w, errNoTunnel)
		return
	}
	defer t.calls.Done()
	proxy := httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme = "http"
			r.Out.URL.Host = t.route.Authority()
			r.Out.Host = ""
		},
		Transport:      t.conn.Load(),
		FlushInterval:  -1,
		ModifyResponse: moveStatusToTrailers,
		ErrorHandler:   func(w http.ResponseWriter, _ *http.Request, err error) { failCall(w, err) },
		ErrorLog:       quietLog,
	}
	proxy.ServeHTTP(w, r)
}

// moveStatusToTrailers rewrites gRPC's trailers-only response, with which a call fails before its first message.
// The proxy would forward those headers without ending the stream, and the client would miss the status.
func moveStatusToTrailers(resp *http.Response) error {
	if resp.Header.Get("Grpc-Status") == "" {
		return nil
	}
	resp.Trailer = http.Header{}
	for _, name := range []string{"Grpc-Status", "Grpc-Message", "Grpc-Status-Details-Bin"} {
		if values := resp.Header[name]; values != nil {
			resp.Trailer[name] = values
			resp.Header.Del(name)
		}
	}
	return nil
}

// failCall answers a gRPC call with Unavailable, which the client treats as a lost connection.
func failCall(w http.ResponseWriter, err error) {
	w.Header().Set("Content-Type", "application/grpc")
	w.Header().Set(http.TrailerPrefix+"Grpc-Status", strconv.Itoa(int(codes.Unavailable)))
	w.Header().Set(http.TrailerPrefix+"Grpc-Message", url.PathEscape(err.Error()))
	w.WriteHeader(http.StatusOK)
}

func (t *tunnel) isBroken() bool {
	conn := t.conn.Load()
	return conn != nil && conn.Err() != nil
}

func (t *tunnel) connect(ctx context.Context) error {
	if t.connecting.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer t.connecting.Release(1)
	if t.conn.Load() != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, connectLimit)
	defer cancel()
	transport := &http.Transport{
		Protocols:          new(http.Protocols),
		DisableCompression: true,
		// A node that dies sends no reset.
		HTTP2:       &http.HTTP2Config{SendPingTimeout: 10 * time.Second, PingTimeout: 20 * time.Second},
		DialContext: t.openStream,
	}
	transport.Protocols.SetUnencryptedHTTP2(true)
	conn, err := transport.NewClientConn(ctx, "http", net.JoinHostPort(t.route.Authority(), "80"))
	if err != nil {
		return err
	}
	t.conn.Store(conn)
	return nil
}

// openStream opens a stream, and waits for the wrapper to answer unless skipsGreeting is set. Skipping saves
// a round trip. If the wrapper is gone after all, the tunnel breaks, and its replacement does wait.
func (t *tunnel) openStream(ctx context.Context, _, _ string) (net.Conn, error) {
	conn, err := t.route.Open(ctx)
	if err != nil || t.skipsGreeting.Swap(false) {
		return conn, err
	}
	return dial.Confirm(ctx, conn)
}

// close waits until the tunnel's calls have ended, and then closes it.
func (t *tunnel) close() {
	t.calls.Wait()
	t.route.Close()
	if conn := t.conn.Load(); conn != nil {
		_ = conn.Close()
	}
}
