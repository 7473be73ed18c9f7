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

	"google.golang.org/grpc/codes"
	"k8s.io/client-go/rest"

	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
)

const (
	maxTunnels = 256
	// connectLimit bounds one try at connecting to a pod.
	connectLimit = 15 * time.Second
)

var errNoTunnel = errors.New("the kept tunnel to the pod has closed")

// A tunnelSet holds an HTTP/2 connection to each pod, and passes gRPC calls on through them.
type tunnelSet struct {
	life   context.Context
	key    string
	config *rest.Config

	mu     sync.Mutex
	byHost map[string]*tunnel
}

// A tunnel keeps its route while the pod starts, so that each try is cheap.
type tunnel struct {
	// The request's UID is guarded by the set's mutex.
	tunnelRequest
	route dial.Route
	since time.Time
	// connecting is held during a try.
	connecting chan struct{}
	conn       atomic.Pointer[http.ClientConn]
	// skipsGreeting is set for a pod that was just listed as ready.
	skipsGreeting atomic.Bool
	// isWanted is set once a call has gone through it, or through the one that it replaces.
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
		connecting:    make(chan struct{}, 1),
	}
	time.AfterFunc(renewAfter, func() { s.renew(t) })
	return t
}

// open returns when calls can go to the pod.
func (s *tunnelSet) open(ctx context.Context, request tunnelRequest) error {
	t := s.tunnelFor(request)
	err := t.connect(ctx)
	if err != nil && request.UID == "" { // it was a guess, and the next pod of that name is another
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
	// A pod of the same name may have taken the place of the one that the tunnel leads to.
	if t == nil || isTooOld(t.since) || (t.UID != request.UID && t.UID != "" && request.UID != "") || t.isBroken() {
		t = s.newTunnel(request)
		s.put(host, t)
	}
	if t.UID == "" {
		t.UID = request.UID
	}
	return t
}

// put needs the mutex. A nil tunnel only removes the old one.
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

// renew opens a tunnel again, since the API server checks the caller's rights only then.
func (s *tunnelSet) renew(old *tunnel) {
	s.mu.Lock()
	isKept := s.byHost[tunnelHost(s.key, old.To)] == old && old.isWanted.Load() && len(s.byHost) <= maxTunnels
	request := old.tunnelRequest
	s.mu.Unlock()
	if !isKept || old.isBroken() || s.life.Err() != nil {
		s.swap(old, nil)
		return
	}
	t := s.newTunnel(request)
	t.isWanted.Store(true)
	if t.connect(s.life) != nil {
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

// take returns nil unless the tunnel is open. The caller must end its call.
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

// moveStatusToTrailers is for a call that fails before its first message. gRPC then sends
// its status in headers that end the stream, and the proxy would pass them on as ones that do not.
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

// failCall answers as a lost connection does.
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
	select {
	case t.connecting <- struct{}{}:
		defer func() { <-t.connecting }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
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
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return t.openStream(ctx) },
	}
	transport.Protocols.SetUnencryptedHTTP2(true)
	conn, err := transport.NewClientConn(ctx, "http", net.JoinHostPort(t.route.Authority(), "80"))
	if err != nil {
		return err
	}
	t.conn.Store(conn)
	return nil
}

// openStream may save the round trip of the wrapper's greeting. If the wrapper is
// not there after all, the tunnel breaks, and the one that replaces it does wait.
func (t *tunnel) openStream(ctx context.Context) (net.Conn, error) {
	conn, err := t.route.Open(ctx)
	if err != nil {
		return nil, err
	}
	if t.skipsGreeting.Swap(false) {
		return conn, nil
	}
	return dial.Confirm(ctx, conn)
}

// close waits for the calls.
func (t *tunnel) close() {
	t.calls.Wait()
	t.route.Close()
	if conn := t.conn.Load(); conn != nil {
		_ = conn.Close()
	}
}
