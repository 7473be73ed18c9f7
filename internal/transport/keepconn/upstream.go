package keepconn

import (
	"context"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// An upstream holds one user's connections to one cluster: the API client, the read cache and the tunnels.
type upstream struct {
	user credentialsRequest
	// isRefused is set once the API server has answered 401.
	isRefused atomic.Bool

	life      context.Context
	end       context.CancelFunc
	dialer    *connrotation.Dialer
	transport http.RoundTripper
	core      corev1client.CoreV1Interface
	proxy     *httputil.ReverseProxy
	reads     *readCache
	tunnels   *tunnelSet
	// cachedCore makes its requests through reads.
	cachedCore corev1client.CoreV1Interface
}

func newUpstream(ctx context.Context, key string, user credentialsRequest) (*upstream, error) {
	server, err := url.Parse(user.Access.Host)
	if err != nil {
		return nil, err
	}
	u := &upstream{user: user, dialer: connrotation.NewDialer(kube.Dial)}
	config := user.Access.restConfig()
	config.Dial = u.dialer.DialContext
	kube.PreferProtobuf(config)
	if u.transport, err = rest.TransportFor(config); err != nil {
		return nil, err
	}
	u.reads = &readCache{next: u.transport, answers: map[string]*answer{}}
	if u.core, err = corev1client.NewForConfigAndClient(config, &http.Client{Transport: u.transport}); err != nil {
		return nil, err
	}
	if u.cachedCore, err = corev1client.NewForConfigAndClient(config, &http.Client{Transport: u.reads}); err != nil {
		return nil, err
	}
	u.life, u.end = context.WithCancel(klog.NewContext(context.Background(), klog.FromContext(ctx)))
	u.reads.life = u.life
	u.reads.core = u.core
	u.tunnels = newTunnelSet(u.life, key, user.Access.restConfig())
	u.proxy = &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.Host = ""
			r.Out.URL.Scheme = server.Scheme
			r.Out.URL.Host = server.Host
			r.Out.Header.Del(keyHeader)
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

// RoundTrip sends a proxied request to the API server, or to the cache if the command allows that.
func (u *upstream) RoundTrip(req *http.Request) (*http.Response, error) {
	transport := u.transport
	if req.Header.Get(cachedHeader) != "" {
		req.Header.Del(cachedHeader)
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
	utilnet.CloseIdleConnectionsFor(u.transport)
}

// maxAhead is how many pods get a tunnel before any command has asked for them.
const maxAhead = 8

// prepareNewestPods opens tunnels to the namespace's newest pods, and caches their functions' pod lists, so that
// each later step of a pipeline costs one round trip.
//
// It ignores errors: a command that needs one of the pods gets the same error, and reports it.
func (u *upstream) prepareNewestPods() {
	ctx, cancel := context.WithTimeout(u.life, kube.RequestLimit)
	defer cancel()
	list, err := u.core.Pods(u.user.Namespace).List(ctx, metav1.ListOptions{LabelSelector: podspec.HashLabel, Limit: 100})
	if err != nil {
		return
	}
	pods := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool {
		return !podspec.IsOurs(&pod) || podspec.HasNetwork(&pod) || podstate.Diagnose(&pod).Stage != podstate.Ready
	})
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	pods = pods[:min(len(pods), maxAhead)]
	klog.FromContext(ctx).V(4).Info("Connecting to the newest pods in advance", "pods", len(pods))
	var all sync.WaitGroup
	hashes := sets.New[string]()
	for _, pod := range pods {
		to := dial.Endpoint{Namespace: pod.Namespace, Pod: pod.Name, Port: podspec.Port(&pod)}
		t := u.tunnels.tunnelFor(tunnelRequest{To: to, UID: pod.UID})
		t.skipsGreeting.Store(true)
		all.Go(func() { _ = t.connect(u.life) })
		hashes.Insert(pod.Labels[podspec.HashLabel])
	}
	for hash := range hashes {
		// Make the same request with which a command finds a function's pods.
		options := metav1.ListOptions{LabelSelector: podspec.HashSelector(hash)}
		all.Go(func() { _, _ = u.cachedCore.Pods(u.user.Namespace).List(ctx, options) })
	}
	all.Wait()
}
