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

// Route implements pool.SharedTunnels.
func (c *Client) Route(to dial.Endpoint, uid types.UID) dial.Route {
	return &route{client: c, request: tunnelRequest{To: to, UID: uid}, isShared: true}
}

// OwnRoute implements pool.SharedTunnels.
func (c *Client) OwnRoute(to dial.Endpoint) dial.Route {
	return &route{client: c, request: tunnelRequest{To: to}}
}

// A route leads through the server's tunnel if it is shared and the server works, and otherwise through one of its own.
type route struct {
	client   *Client
	request  tunnelRequest
	isShared bool

	mu sync.Mutex
	// own was made with ownLogin.
	own      dial.Route
	ownLogin *login
}

func (r *route) Authority() string { return tunnelHost(r.client.key, r.request.To) }

// Open tries again, with a new login, if the credential is refused.
func (r *route) Open(ctx context.Context) (net.Conn, error) {
	current := r.client.login.Load()
	conn, err := r.open(ctx, current)
	if problem.ReasonOf(err) != problem.Unauthorized {
		return conn, err
	}
	current.isRefused.Store(true)
	if err := r.client.Login(ctx); err != nil {
		return nil, err
	}
	return r.open(ctx, r.client.login.Load())
}

func (r *route) open(ctx context.Context, current *login) (net.Conn, error) {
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

func (r *route) ownRoute(current *login) dial.Route {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ownLogin != current {
		r.closeOwn()
		r.own = dial.PortForward(current.restConfig(), r.request.To)
		r.ownLogin = current
	}
	return r.own
}

func (r *route) closeOwn() {
	if r.own != nil {
		r.own.Close()
	}
}

func (r *route) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closeOwn()
}

// OwnConfig implements pool.SharedTunnels.
func (c *Client) OwnConfig() *rest.Config { return c.login.Load().restConfig() }
