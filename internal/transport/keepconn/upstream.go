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

	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// An upstream is the connections of one login.
type upstream struct {
	login loginRequest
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

func newUpstream(key string, login loginRequest) (*upstream, error) {
	server, err := url.Parse(login.Access.Host)
	if err != nil {
		return nil, err
	}
	u := &upstream{login: login}
	u.dialer = connrotation.NewDialer((&net.Dialer{Timeout: kube.ConnectLimit, KeepAlive: 30 * time.Second}).DialContext)
	config := login.Access.restConfig()
	config.Dial = u.dialer.DialContext
	if u.client, err = rest.HTTPClientFor(config); err != nil {
		return nil, err
	}
	kube.PreferProtobuf(config)
	if u.core, err = corev1client.NewForConfigAndClient(config, u.client); err != nil {
		return nil, err
	}
	u.life, u.end = context.WithCancel(context.Background())
	u.reads = newReadCache(u.life, u.client, u.core)
	if u.cachedCore, err = corev1client.NewForConfigAndClient(config, &http.Client{Transport: u.reads}); err != nil {
		u.end()
		return nil, err
	}
	u.tunnels = newTunnelSet(u.life, key, login.Access.restConfig())
	u.proxy = &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.Host = ""
			r.Out.URL.Scheme = server.Scheme
			r.Out.URL.Host = server.Host
			r.Out.Header.Del(keyHeader)
			r.Out.Header.Del(cachedHeader)
			r.Out.Header.Del("Accept-Encoding") // the transport then undoes its own
		},
		Transport:     u,
		FlushInterval: -1,
		ErrorHandler:  func(w http.ResponseWriter, _ *http.Request, err error) { fail(w, err) },
		ErrorLog:      quietLog,
	}
	return u, nil
}

type mayBeCachedKey struct{}

func (u *upstream) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	mayBeCached := r.Header.Get(cachedHeader) != ""
	u.proxy.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), mayBeCachedKey{}, mayBeCached)))
}

// RoundTrip is the proxy's way to the API server.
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

// answers takes any status for an answer.
func (u *upstream) answers(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, linkLimit)
	defer cancel()
	var status int
	u.core.RESTClient().Get().AbsPath("/version").MaxRetries(0).Do(ctx).StatusCode(&status)
	return status != 0
}

// close lets the requests and calls that are under way end.
func (u *upstream) close() {
	u.end()
	u.tunnels.closeAll()
	utilnet.CloseIdleConnectionsFor(u.client.Transport)
}
