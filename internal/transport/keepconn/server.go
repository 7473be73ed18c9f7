package keepconn

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// SharedVariable gives the socket of a Share to the commands below it.
const SharedVariable = "FNRUNNER_SHIM_SOCKET"

const (
	// firstIdle is how long a background process waits for the command that started it.
	firstIdle = 10 * time.Second
	// maxControlBody has room for a large bundle of CAs.
	maxControlBody = 8 << 20
)

type server struct {
	socket *socketFile
	stop   context.CancelFunc

	mu        sync.Mutex
	upstreams map[string]*upstream
	// leases counts the commands that run. With none, the server ends at idle after lastUsed.
	leases   int
	idle     time.Duration
	lastUsed time.Time
}

// Serve is the background process. It returns when it has been idle for as long as its last command asked.
func Serve(ctx context.Context, socket string) error {
	listener, err := listen(socket)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	s := &server{socket: listener, stop: stop, upstreams: map[string]*upstream{}, idle: firstIdle, lastUsed: time.Now()}
	go s.stopWhenIdle(ctx)
	s.serve(ctx)
	return nil
}

// Share serves inside this process, until end is called.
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
	mux.HandleFunc("GET "+controlHost+"/login", s.getLogin)
	mux.HandleFunc("PUT "+controlHost+"/login", s.putLogin)
	mux.HandleFunc("POST "+controlHost+"/tunnel", s.openTunnel)
	mux.HandleFunc("GET "+controlHost+"/status", s.getStatus)
	mux.HandleFunc("POST "+controlHost+"/stop", s.serveStop)
	mux.HandleFunc(apiHost+"/", s.forwardRequest)
	mux.HandleFunc("/", s.forwardCall)
	protocols := new(http.Protocols)
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(true)
	web := &http.Server{
		Handler:   mux,
		Protocols: protocols,
		// The inputs of calls that wait must not use up the connection's window.
		HTTP2:    &http.HTTP2Config{MaxReceiveBufferPerStream: 96 << 10, MaxReceiveBufferPerConnection: 4<<20 - 1},
		ErrorLog: quietLog,
	}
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

// quietLog is for errors that the command at the other end reports.
var quietLog = log.New(io.Discard, "", 0)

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

// replace lets the old upstream's requests and calls end. It needs the mutex.
func (s *server) replace(key string, login loginRequest) (*upstream, error) {
	u, err := newUpstream(key, login)
	if err != nil {
		return nil, err
	}
	if old := s.upstreams[key]; old != nil {
		old.close()
	}
	s.upstreams[key] = u
	return u, nil
}

func (s *server) getLogin(w http.ResponseWriter, r *http.Request) {
	var held *access
	if u := s.upstream(r.Header.Get(keyHeader)); u != nil && !u.isRefused.Load() {
		held = &u.login.Access
	}
	_ = json.NewEncoder(w).Encode(held)
}

func (s *server) putLogin(w http.ResponseWriter, r *http.Request) {
	var login loginRequest
	if err := json.NewDecoder(io.LimitReader(r.Body, maxControlBody)).Decode(&login); err != nil {
		fail(w, err)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	u, err := s.replace(r.Header.Get(keyHeader), login)
	if err != nil {
		fail(w, err)
		return
	}
	go u.prepareNewestPods()
}

func (s *server) getStatus(w http.ResponseWriter, _ *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	status := Status{PID: os.Getpid(), Idle: s.idle}
	for _, u := range s.upstreams {
		status.Identity = u.login.Identity
		status.Tunnels += u.tunnels.count()
	}
	_ = json.NewEncoder(w).Encode(status)
}

var errNoLogin = errors.New("there is no such login")

// openTunnel answers with a tunnelRefusal.
func (s *server) openTunnel(w http.ResponseWriter, r *http.Request) {
	var request tunnelRequest
	err := json.NewDecoder(io.LimitReader(r.Body, maxControlBody)).Decode(&request)
	u := s.upstream(r.Header.Get(keyHeader))
	if err != nil || u == nil {
		fail(w, errors.Join(err, errNoLogin))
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
		fail(w, errNoLogin)
		return
	}
	u.ServeHTTP(w, r)
}

func (s *server) forwardCall(w http.ResponseWriter, r *http.Request) {
	key, _, _ := strings.Cut(r.Host, ".")
	u := s.upstream(key)
	if u == nil {
		failCall(w, errNoLogin)
		return
	}
	u.tunnels.ServeHTTP(w, r)
}

func fail(w http.ResponseWriter, err error) {
	w.Header().Set(failedHeader, "true")
	http.Error(w, err.Error(), http.StatusBadGateway)
}
