package keepconn

import (
	"context"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// A Client is a command's way to the cluster: through a server while that works, and otherwise direct.
type Client struct {
	options Options
	key     string
	// base is the kubeconfig's access, which a plugin completes if there is one.
	base   access
	plugin *credentialPlugin
	server *connection

	// loggingIn is held during a login.
	loggingIn chan struct{}
	login     atomic.Pointer[login]

	usesCache atomic.Bool
	// seen holds the URLs that have been read.
	seen sync.Map
}

// A login is an access, and this process's own connections with it.
type login struct {
	access
	isRefused atomic.Bool
	direct    func() (http.RoundTripper, error)
}

func newClient(options Options) (*Client, error) {
	base, err := accessOf(options.Config)
	if err != nil {
		return nil, err
	}
	plugin, err := pluginOf(options.Config, base)
	if err != nil {
		return nil, err
	}
	key, err := keyOf(options.Identity, base, plugin)
	if err != nil {
		return nil, err
	}
	return &Client{options: options, key: key, base: base, plugin: plugin, loggingIn: make(chan struct{}, 1)}, nil
}

// Config returns a config whose requests the Client makes. Login must come first.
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

// UseCache lets the first read of each template, pod and listing be answered from the server's memory.
// Later ones are not, so that a command always sees its own changes.
func (c *Client) UseCache() { c.usesCache.Store(true) }

// Close lets a background process begin its idle time.
func (c *Client) Close() { c.server.abandon() }

// Login is a kube.Login. It takes the server's credential if that is good, and otherwise gives it a new one.
func (c *Client) Login(ctx context.Context) error {
	select {
	case c.loggingIn <- struct{}{}:
		defer func() { <-c.loggingIn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	last := c.login.Load()
	isRenewable := c.plugin != nil || c.options.Config.BearerTokenFile != ""
	if last != nil && (!isRenewable || (!last.isExpired() && !last.isRefused.Load())) {
		return nil
	}
	if c.adopt(ctx) {
		return nil
	}
	// Another command may be logging in. Without the lock, both do.
	if unlock, err := lock(ctx, c.server.socket); err == nil {
		defer unlock()
		if c.adopt(ctx) {
			return nil
		}
	}
	renewed, err := c.newAccess(ctx)
	if err != nil {
		return err
	}
	c.use(renewed)
	request := loginRequest{Access: renewed, Identity: c.options.Identity, Namespace: c.options.Namespace}
	if c.server.ask(ctx, http.MethodPut, "/login", request, nil) != nil {
		c.server.abandon()
	}
	return nil
}

func (c *Client) newAccess(ctx context.Context) (access, error) {
	if c.plugin != nil {
		return c.plugin.logIn(ctx, c.base)
	}
	file := c.options.Config.BearerTokenFile
	if file == "" {
		return c.base, nil
	}
	token, err := os.ReadFile(file) // the kubelet rotates a pod's
	renewed := c.base
	renewed.Credential.Token = strings.TrimSpace(string(token))
	return renewed, err
}

// adopt reports whether the server has a login that is good.
func (c *Client) adopt(ctx context.Context) bool {
	var held *access
	if c.server.ask(ctx, http.MethodGet, "/login", nil, &held) != nil || held == nil || held.isExpired() {
		return false
	}
	c.use(*held)
	return true
}

func (c *Client) use(a access) {
	direct := func() (http.RoundTripper, error) {
		config := a.restConfig()
		config.Dial = (&net.Dialer{Timeout: kube.ConnectLimit, KeepAlive: 30 * time.Second}).DialContext
		return rest.TransportFor(config)
	}
	c.login.Store(&login{access: a, direct: sync.OnceValues(direct)})
}

// RoundTrip makes a request to the API server.
func (c *Client) RoundTrip(req *http.Request) (*http.Response, error) {
	current := c.login.Load()
	resp, err := c.send(req, current)
	if err == nil && resp.StatusCode == http.StatusUnauthorized {
		current.isRefused.Store(true)
	}
	return resp, err
}

func (c *Client) send(req *http.Request, current *login) (*http.Response, error) {
	// A log that is followed could not be taken up again.
	if c.server.isAlive() && !req.URL.Query().Has("follow") {
		resp, err := c.server.send(c.viaServer(req))
		if err == nil || req.Context().Err() != nil {
			return resp, err
		}
		// Each of the plugin's requests is safe to repeat.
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
