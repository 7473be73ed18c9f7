package keepconn

import (
	"context"
	"net"
	"net/http"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
)

// Route returns a route through the server's tunnel to a pod. The uid is empty if the pod has not been read yet.
func (c *Client) Route(to dial.Endpoint, uid types.UID) dial.Route {
	return &route{client: c, request: tunnelRequest{To: to, UID: uid}, isShared: true}
}

// OwnRoute returns a route that bypasses the server, for calls that must not be cut off if the server dies.
func (c *Client) OwnRoute(to dial.Endpoint) dial.Route {
	return &route{client: c, request: tunnelRequest{To: to}}
}

// A route uses the server's tunnel if isShared is set and the server works. Otherwise it opens its own port-forward.
type route struct {
	client   *Client
	request  tunnelRequest
	isShared bool

	mu sync.Mutex
	// own is the direct route, and ownSession the session that it uses.
	own        dial.Route
	ownSession *session
}

func (r *route) Authority() string { return tunnelHost(r.client.key, r.request.To) }

// Open connects to the pod. If the API server refuses the credential, it gets a new one and tries once more.
func (r *route) Open(ctx context.Context) (net.Conn, error) {
	current := r.client.session.Load()
	conn, err := r.open(ctx, current)
	if problem.ReasonOf(err) != problem.Unauthorized {
		return conn, err
	}
	current.isRefused.Store(true)
	if err := r.client.Authenticate(ctx); err != nil {
		return nil, err
	}
	return r.open(ctx, r.client.session.Load())
}

func (r *route) open(ctx context.Context, current *session) (net.Conn, error) {
	server := r.client.server
	if r.isShared && server.isAlive() {
		var refusal tunnelRefusal
		err := server.ask(ctx, http.MethodPost, "/tunnel", r.request, &refusal)
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case err == nil && refusal.Text != "":
			return nil, problem.New(refusal.Reason, refusal.Text)
		case err == nil:
			return server.dial(ctx)
		}
	}
	return r.ownRoute(current).Open(ctx)
}

func (r *route) ownRoute(current *session) dial.Route {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ownSession != current {
		if r.own != nil {
			r.own.Close()
		}
		r.own = dial.PortForward(current.restConfig(), r.request.To)
		r.ownSession = current
	}
	return r.own
}

func (r *route) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.own != nil {
		r.own.Close()
	}
}

// OwnConfig returns a config that connects directly, with the current credentials.
func (c *Client) OwnConfig() *rest.Config { return c.session.Load().restConfig() }
