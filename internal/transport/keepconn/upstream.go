package keepconn

import (
	"context"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// An upstream holds one user's connections to one cluster: the API client, the read cache and the tunnels.
type upstream struct {
	user credentialsRequest
	// isRefused is set once the API server has answered 401.
	isRefused atomic.Bool

	life    context.Context
	end     context.CancelFunc
	dialer  *connrotation.Dialer
	client  *http.Client
	core    corev1client.CoreV1Interface
	proxy   *httputil.ReverseProxy
	reads   *readCache
	tunnels *tunnelSet
	// cachedCore makes its requests through reads.
	cachedCore corev1client.CoreV1Interface
}

func newUpstream(ctx context.Context, key string, user credentialsRequest) (*upstream, error) {
	server, err := url.Parse(user.Access.Host)
	if err != nil {
		return nil, err
	}
	u := &upstream{user: user}
	u.dialer = connrotation.NewDialer((&net.Dialer{Timeout: kube.ConnectLimit, KeepAlive: 30 * time.Second}).DialContext)
	config := user.Access.restConfig()
	config.Dial = u.dialer.DialContext
	if u.client, err = rest.HTTPClientFor(config); err != nil {
		return nil, err
	}
	kube.PreferProtobuf(config)
	if u.core, err = corev1client.NewForConfigAndClient(config, u.client); err != nil {
		return nil, err
	}
	u.life, u.end = context.WithCancel(klog.NewContext(context.Background(), klog.FromContext(ctx)))
	u.reads = newReadCache(u.life, u.client, u.core)
	if u.cachedCore, err = corev1client.NewForConfigAndClient(config, &http.Client{Transport: u.reads}); err != nil {
		u.end()
		return nil, err
	}
	u.tunnels = newTunnelSet(u.life, key, user.Access.restConfig())
	u.proxy = &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.Host = ""
			r.Out.URL.Scheme = server.Scheme
			r.Out.URL.Host = server.Host
			r.Out.Header.Del(keyHeader)
			r.Out.Header.Del(cachedHeader)
			r.Out.Header.Del("Accept-Encoding") // The transport then asks for gzip, and decompresses the reply.
		},
		Transport:     u,
		FlushInterval: -1,
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			klog.FromContext(r.Context()).V(4).Info("A request to the API server failed", "path", r.URL.Path, "err", err)
			fail(w, err)
		},
		ErrorLog: quietLog,
	}
	return u, nil
}

type mayBeCachedKey struct{}

func (u *upstream) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	mayBeCached := r.Header.Get(cachedHeader) != ""
	u.proxy.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), mayBeCachedKey{}, mayBeCached)))
}

// RoundTrip sends a proxied request to the API server, or to the cache if the command allows that.
func (u *upstream) RoundTrip(req *http.Request) (*http.Response, error) {
	transport := u.client.Transport
	if mayBeCached, _ := req.Context().Value(mayBeCachedKey{}).(bool); mayBeCached {
		transport = u.reads
	}
	resp, err := transport.RoundTrip(req)
	if err == nil && resp.StatusCode == http.StatusUnauthorized {
		u.isRefused.Store(true)
	}
	return resp, err
}

// answers reports whether the API server responds at all, with any status.
func (u *upstream) answers(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, linkLimit)
	defer cancel()
	var status int
	u.core.RESTClient().Get().AbsPath("/version").MaxRetries(0).Do(ctx).StatusCode(&status)
	return status != 0
}

// close stops the watches, and closes each connection once its requests and calls have ended.
func (u *upstream) close() {
	u.end()
	u.tunnels.closeAll()
	utilnet.CloseIdleConnectionsFor(u.client.Transport)
}
