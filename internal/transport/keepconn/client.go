package keepconn

import (
	"context"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// Options say which server a command goes through.
type Options struct {
	Config    *rest.Config
	Identity  Identity
	Namespace string
	// Keep is how long the background process may be idle. If it is zero, no background process is used.
	Keep time.Duration
}

// Join connects to the background process, which it starts if necessary, or else to the server
// that SharedVariable names. It returns nil if there is no server to use. It gets no credentials yet.
func Join(ctx context.Context, options Options) (*Client, error) {
	shared := os.Getenv(SharedVariable)
	if options.Keep == 0 && shared == "" {
		return nil, nil
	}
	c, err := newClient(options)
	if err != nil {
		return nil, err
	}
	if options.Keep > 0 {
		err = c.attachInBackground(ctx, options.Keep)
	} else if checkPrivate(filepath.Dir(shared)) != nil || c.attach(ctx, shared, 0) != nil {
		return nil, nil //nolint:nilerr // The shim has ended, so the command connects directly.
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Client) attach(ctx context.Context, socket string, idle time.Duration) error {
	log := klog.FromContext(ctx)
	c.server = newConnection(socket, c.key)
	if err := c.server.lease(log, idle); err != nil {
		return err
	}
	log.V(4).Info("Using a kept connection", "socket", socket)
	return nil
}

// attachInBackground attaches to the background process, and starts it if there is none.
func (c *Client) attachInBackground(ctx context.Context, idle time.Duration) error {
	if _, err := MakeUserDir(); err != nil {
		return err
	}
	socket := socketOf(c.key)
	if c.attach(ctx, socket, idle) == nil {
		return nil
	}
	unlock, err := lock(ctx, socket) // This keeps concurrent commands from starting one process each.
	if err != nil {
		return err
	}
	defer unlock()
	if c.attach(ctx, socket, idle) == nil {
		return nil
	}
	if err := startBackground(ctx, socket); err != nil {
		return err
	}
	return c.attach(ctx, socket, idle)
}

// minCredentialLife is how long a new credential is used even if it has expired, as with a wrong clock.
// Otherwise the credential plugin would run for each request.
const minCredentialLife = 2 * time.Second

// A Client connects a command to the cluster: through a server while that works, and otherwise directly.
type Client struct {
	options Options
	key     string
	// base is the kubeconfig's access. If there is a plugin, base has no credential.
	base   access
	plugin *kube.CredentialPlugin
	server *connection

	// authenticating is a mutex that is held while new credentials are obtained. Waiting for it can be cancelled.
	authenticating *semaphore.Weighted
	session        atomic.Pointer[session]

	usesCache atomic.Bool
	// seen holds the URLs that have been read.
	seen sync.Map
}

// A session is an access with its credential, and the transport for using it without the server.
type session struct {
	access
	isRefused atomic.Bool
	direct    func() (http.RoundTripper, error)
}

func newClient(options Options) (*Client, error) {
	base, err := accessOf(options.Config)
	if err != nil {
		return nil, err
	}
	plugin, err := kube.NewCredentialPlugin(options.Config)
	if err != nil {
		return nil, err
	}
	var pluginConfig *clientcmdapi.ExecConfig
	if plugin != nil {
		pluginConfig = options.Config.ExecProvider
	}
	key := keyOf(options.Identity, base, pluginConfig)
	return &Client{options: options, key: key, base: base, plugin: plugin, authenticating: semaphore.NewWeighted(1)}, nil
}

// Config returns a config whose requests go through the Client. Call Authenticate before using it.
func (c *Client) Config() *rest.Config {
	own := c.options.Config
	return &rest.Config{
		Host:           c.base.Host,
		Transport:      c,
		UserAgent:      own.UserAgent,
		QPS:            own.QPS,
		Burst:          own.Burst,
		Timeout:        own.Timeout,
		WarningHandler: own.WarningHandler,
	}
}

// UseCache lets the first read of each template, pod and pod list be answered from the server's cache.
// Later reads bypass it, so that a command always sees its own changes.
func (c *Client) UseCache() { c.usesCache.Store(true) }

// Close disconnects from the server. A background process then starts counting its idle time.
func (c *Client) Close() { c.server.abandon() }

// Authenticate uses the server's credential if that is valid, and otherwise gets a new one and sends it there.
func (c *Client) Authenticate(ctx context.Context) error {
	if c.authenticating.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer c.authenticating.Release(1)
	last := c.session.Load()
	isRenewable := c.plugin != nil || c.options.Config.BearerTokenFile != ""
	if last != nil && (!isRenewable || (!last.isExpired() && !last.isRefused.Load())) {
		return nil
	}
	if c.adopt(ctx) {
		return nil
	}
	// Wait for any other command that is getting a credential, and use that one. If locking fails, go on anyway.
	if unlock, err := lock(ctx, c.server.socket); err == nil {
		defer unlock()
		if c.adopt(ctx) {
			return nil
		}
	}
	klog.FromContext(ctx).V(4).Info("The kept connection has no valid credentials, so getting new ones")
	renewed, err := c.newAccess(ctx, last)
	if err != nil {
		return err
	}
	c.use(renewed)
	request := credentialsRequest{Access: renewed, Identity: c.options.Identity, Namespace: c.options.Namespace}
	if c.server.ask(ctx, http.MethodPut, "/credentials", request, nil) != nil {
		c.server.abandon()
	}
	return nil
}

// newAccess returns the access with a fresh credential. The last session is nil if there was none.
func (c *Client) newAccess(ctx context.Context, last *session) (renewed access, err error) {
	renewed = c.base
	if file := c.options.Config.BearerTokenFile; file != "" {
		token, err := os.ReadFile(file) // Read it again, because the kubelet rotates a pod's token.
		renewed.Credential.Token = strings.TrimSpace(string(token))
		return renewed, err
	}
	if c.plugin == nil {
		return renewed, nil
	}
	var refused kube.Credential
	if last != nil && last.isRefused.Load() {
		refused = last.Credential
	}
	renewed.Credential, renewed.Expires, err = c.plugin.Export(ctx, refused)
	if !renewed.Expires.IsZero() {
		renewed.Expires = time.Now().Add(max(time.Until(renewed.Expires), minCredentialLife))
	}
	return renewed, err
}

// adopt takes over the server's credential, and reports whether the server had a valid one.
func (c *Client) adopt(ctx context.Context) bool {
	var held *access
	if c.server.ask(ctx, http.MethodGet, "/credentials", nil, &held) != nil || held == nil || held.isExpired() {
		return false
	}
	klog.FromContext(ctx).V(4).Info("Using the credentials of the kept connection")
	c.use(*held)
	return true
}

func (c *Client) use(a access) {
	direct := func() (http.RoundTripper, error) { return rest.TransportFor(a.restConfig()) }
	c.session.Store(&session{access: a, direct: sync.OnceValues(direct)})
}

// RoundTrip makes a request to the API server.
func (c *Client) RoundTrip(req *http.Request) (*http.Response, error) {
	current := c.session.Load()
	resp, err := c.send(req, current)
	if err == nil && resp.StatusCode == http.StatusUnauthorized {
		current.isRefused.Store(true)
	}
	return resp, err
}

func (c *Client) send(req *http.Request, current *session) (*http.Response, error) {
	// Follow logs directly, because such a stream could not be resumed if the server failed.
	if c.server.isAlive() && !req.URL.Query().Has("follow") {
		resp, err := c.server.send(c.viaServer(req))
		if err == nil || req.Context().Err() != nil {
			return resp, err
		}
		// Send the request again directly. Every request that fnrunner makes is safe to repeat.
		if req.GetBody != nil {
			req = req.Clone(req.Context())
			if req.Body, err = req.GetBody(); err != nil {
				return nil, err
			}
		}
	}
	direct, err := current.direct()
	if err != nil {
		return nil, err
	}
	return direct.RoundTrip(req)
}

// viaServer addresses a request to the server. It allows a cached answer for the first read of each URL.
func (c *Client) viaServer(req *http.Request) *http.Request {
	req = req.Clone(req.Context())
	req.URL.Scheme = "http"
	req.URL.Host = apiHost
	req.Host = ""
	if req.Method != http.MethodGet || !c.usesCache.Load() {
		return req
	}
	if _, wasRead := c.seen.LoadOrStore(req.URL.String(), true); !wasRead {
		req.Header.Set(cachedHeader, "true")
	}
	return req
}

// OwnConfig returns a config that connects directly, with the current credentials.
func (c *Client) OwnConfig() *rest.Config { return c.session.Load().restConfig() }

// Route returns a route through the server's tunnel to a pod. The uid is empty if the pod has not been read yet.
func (c *Client) Route(to dial.Endpoint, uid types.UID) dial.Route {
	direct := dial.RenewablePortForward(c.OwnConfig, to)
	return &route{Route: direct, client: c, request: tunnelRequest{To: to, UID: uid}, isShared: true}
}

// OwnRoute returns a route that bypasses the server, for calls that must not be cut off if the server dies.
func (c *Client) OwnRoute(to dial.Endpoint) dial.Route {
	return &route{Route: dial.RenewablePortForward(c.OwnConfig, to), client: c, request: tunnelRequest{To: to}}
}

// A route uses the server's tunnel if isShared is set and the server works. Otherwise it uses the direct Route.
type route struct {
	dial.Route
	client   *Client
	request  tunnelRequest
	isShared bool
}

func (r *route) Authority() string { return tunnelHost(r.client.key, r.request.To) }

// Open connects to the pod. If the API server refuses the credential, it gets a new one and tries once more.
func (r *route) Open(ctx context.Context) (net.Conn, error) {
	current := r.client.session.Load()
	conn, err := r.open(ctx)
	if problem.ReasonOf(err) != problem.Unauthorized {
		return conn, err
	}
	current.isRefused.Store(true)
	if err := r.client.Authenticate(ctx); err != nil {
		return nil, err
	}
	return r.open(ctx)
}

func (r *route) open(ctx context.Context) (net.Conn, error) {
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
	return r.Route.Open(ctx)
}
