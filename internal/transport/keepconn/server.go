package keepconn

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	stdlog "log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/version"
)

// SharedVariable is the environment variable that passes the socket from Share on to child processes.
const SharedVariable = "FNRUNNER_SHIM_SOCKET"

const (
	// firstIdle is how long a background process waits for the command that started it.
	firstIdle = 10 * time.Second
	// maxControlBody bounds a control request. It leaves room for a large CA bundle.
	maxControlBody = 8 << 20
)

// A server proxies commands' requests and calls. It holds one upstream for each key.
type server struct {
	socket *socketFile
	stop   context.CancelFunc

	mu        sync.Mutex
	upstreams map[string]*upstream
	// leases counts the attached commands. A background process exits once it has had none for the idle time.
	leases   int
	idle     time.Duration
	lastUsed time.Time
}

// Serve runs the background process. It returns after the idle time that the last command set.
func Serve(ctx context.Context, socket string) error {
	listener, err := listen(socket)
	if err != nil {
		return err
	}
	log, err := openLog(socket)
	if err != nil {
		listener.remove()
		return errors.Join(err, listener.Close())
	}
	log.Info("Keeping a connection", "pid", os.Getpid(), "version", version.Version)
	ctx, stop := context.WithCancel(klog.NewContext(ctx, log))
	s := &server{socket: listener, stop: stop, upstreams: map[string]*upstream{}, idle: firstIdle, lastUsed: time.Now()}
	go s.stopWhenIdle(ctx)
	s.serve(ctx)
	return nil
}

// Share runs a server inside this process, until end is called.
func Share(ctx context.Context) (socket string, end func(), err error) {
	dir, err := os.MkdirTemp(baseDir(), "fnrunner-shim-")
	if err != nil {
		return "", nil, err
	}
	listener, err := listen(filepath.Join(dir, "socket"))
	if err != nil {
		return "", nil, errors.Join(err, os.RemoveAll(dir))
	}
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	s := &server{socket: listener, stop: stop, upstreams: map[string]*upstream{}}
	go s.serve(ctx)
	return listener.path, func() {
		stop()
		_ = os.RemoveAll(dir)
	}, nil
}

func (s *server) serve(ctx context.Context) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+controlHost+"/lease", s.serveLease)
	mux.HandleFunc("GET "+controlHost+"/credentials", s.getCredentials)
	mux.HandleFunc("PUT "+controlHost+"/credentials", s.putCredentials)
	mux.HandleFunc("POST "+controlHost+"/tunnel", s.openTunnel)
	mux.HandleFunc("GET "+controlHost+"/status", s.getStatus)
	mux.HandleFunc("POST "+controlHost+"/stop", s.serveStop)
	mux.HandleFunc(apiHost+"/", s.forwardRequest)
	mux.HandleFunc("/", s.forwardCall)
	web := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			// Log no header, query or body, which may hold a credential or a resource.
			klog.FromContext(ctx).V(6).Info("The kept connection got a request", "verb", r.Method, "to", r.Host, "path", r.URL.Path)
			mux.ServeHTTP(w, r)
		}),
		BaseContext: func(net.Listener) context.Context { return context.WithoutCancel(ctx) },
		Protocols:   new(http.Protocols),
		// Keep each stream's window small, so that the input of waiting calls cannot fill the connection's window.
		HTTP2:    &http.HTTP2Config{MaxReceiveBufferPerStream: 96 << 10, MaxReceiveBufferPerConnection: 4<<20 - 1},
		ErrorLog: quietLog,
	}
	web.Protocols.SetHTTP1(true)
	web.Protocols.SetUnencryptedHTTP2(true)
	go func() {
		_ = web.Serve(s.socket)
		s.stop()
	}()
	<-ctx.Done()
	s.socket.remove()
	_ = web.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, u := range s.upstreams {
		u.close()
	}
}

// quietLog discards net/http's errors. The command that made the request reports them.
var quietLog = stdlog.New(io.Discard, "", 0)

// stopWhenIdle stops the server once no command is attached, and it has been idle or another has taken its socket.
func (s *server) stopWhenIdle(ctx context.Context) {
	for ctx.Err() == nil {
		s.mu.Lock()
		isIdle := s.leases == 0 && (time.Since(s.lastUsed.Round(0)) >= s.idle || !s.socket.isOurs())
		s.mu.Unlock()
		if isIdle {
			s.stop()
		}
		time.Sleep(heartbeatPeriod)
	}
}

func (s *server) serveStop(w http.ResponseWriter, _ *http.Request) {
	s.socket.remove()
	w.Header().Set("Content-Length", "0")
	_ = http.NewResponseController(w).Flush()
	s.stop()
}

func (s *server) upstream(key string) *upstream {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.upstreams[key]
}

// replace gives a key a new upstream. The old one finishes its requests and calls. The caller must hold the mutex.
func (s *server) replace(ctx context.Context, key string, user credentialsRequest) (*upstream, error) {
	u, err := newUpstream(ctx, key, user)
	if err != nil {
		return nil, err
	}
	if old := s.upstreams[key]; old != nil {
		old.close()
	}
	s.upstreams[key] = u
	return u, nil
}

func (s *server) getCredentials(w http.ResponseWriter, r *http.Request) {
	var held *access
	if u := s.upstream(r.Header.Get(keyHeader)); u != nil && !u.isRefused.Load() {
		held = &u.user.Access
	}
	_ = json.NewEncoder(w).Encode(held)
}

func (s *server) putCredentials(w http.ResponseWriter, r *http.Request) {
	var user credentialsRequest
	if err := json.NewDecoder(io.LimitReader(r.Body, maxControlBody)).Decode(&user); err != nil {
		fail(w, err)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	u, err := s.replace(r.Context(), r.Header.Get(keyHeader), user)
	if err != nil {
		fail(w, err)
		return
	}
	klog.FromContext(r.Context()).Info("Received new credentials", "expires", user.Access.Expires)
	go u.prepareNewestPods()
}

func (s *server) getStatus(w http.ResponseWriter, _ *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	status := Status{PID: os.Getpid(), Idle: s.idle}
	for _, u := range s.upstreams {
		status.Identity = u.user.Identity
		status.Tunnels += u.tunnels.count()
	}
	_ = json.NewEncoder(w).Encode(status)
}

var errNoCredentials = errors.New("the kept connection has no credentials for this user")

// openTunnel handles a tunnelRequest.
func (s *server) openTunnel(w http.ResponseWriter, r *http.Request) {
	var request tunnelRequest
	err := json.NewDecoder(io.LimitReader(r.Body, maxControlBody)).Decode(&request)
	u := s.upstream(r.Header.Get(keyHeader))
	if err != nil || u == nil {
		fail(w, errors.Join(err, errNoCredentials))
		return
	}
	var refusal tunnelRefusal
	if err := u.tunnels.open(r.Context(), request); err != nil {
		refusal = tunnelRefusal{Text: err.Error(), Reason: problem.ReasonOf(err)}
	}
	if refusal.Reason == problem.Unauthorized {
		u.isRefused.Store(true)
	}
	_ = json.NewEncoder(w).Encode(refusal)
}

func (s *server) forwardRequest(w http.ResponseWriter, r *http.Request) {
	u := s.upstream(r.Header.Get(keyHeader))
	if u == nil {
		fail(w, errNoCredentials)
		return
	}
	u.proxy.ServeHTTP(w, r)
}

func (s *server) forwardCall(w http.ResponseWriter, r *http.Request) {
	key, _, _ := strings.Cut(r.Host, ".")
	u := s.upstream(key)
	if u == nil {
		failCall(w, errNoCredentials)
		return
	}
	u.tunnels.ServeHTTP(w, r)
}

// fail answers with an error of the server's own, which makes the command connect directly.
func fail(w http.ResponseWriter, err error) {
	w.Header().Set(failedHeader, "true")
	http.Error(w, err.Error(), http.StatusBadGateway)
}

const (
	// While a command runs, the server checks its link to the API server after firstLinkCheck, and then every linkCheckPeriod.
	firstLinkCheck  = time.Second
	linkCheckPeriod = 5 * time.Second
	// linkLimit is the timeout of that check.
	linkLimit = 3 * time.Second
)

// serveLease sends heartbeats for as long as a command runs. It stops if the link to the API server stalls.
func (s *server) serveLease(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	s.leases++
	if idle, _ := time.ParseDuration(r.FormValue("idle")); idle > 0 {
		s.idle = idle
	}
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.leases--
		s.lastUsed = time.Now()
	}()
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	go func() {
		s.awaitStall(ctx, r.Header.Get(keyHeader))
		cancel()
	}()
	for ctx.Err() == nil {
		_, _ = w.Write([]byte{'.'})
		_ = http.NewResponseController(w).Flush()
		select {
		case <-ctx.Done():
		case <-time.After(heartbeatPeriod):
		}
	}
}

// awaitStall returns when the API server stops answering, as when connections die silently after a change
// of network. It then replaces the upstream, so that the next command gets new connections.
func (s *server) awaitStall(ctx context.Context, key string) {
	for delay := firstLinkCheck; ; delay = linkCheckPeriod {
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
		u := s.upstream(key)
		if u == nil || u.answers(ctx) || ctx.Err() != nil {
			continue
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.upstreams[key] == u {
			klog.FromContext(ctx).Info("The API server does not answer, so closing all connections to it")
			_, _ = s.replace(ctx, key, u.user) // This cannot fail, because it has succeeded with the same credentials.
			u.dialer.CloseAll()
		}
		return
	}
}
