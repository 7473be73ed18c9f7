package plugin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/host"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/keepconn"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/internal/version"
)

const loginNoticeAfter = 3 * time.Second

// A session is what the commands of one run share. It touches the kubeconfig
// and the cluster only when asked, since many commands need neither.
type session struct {
	genericiooptions.IOStreams
	console *console
	flags   *genericclioptions.ConfigFlags
	keep    keepFlag
	// connectsDirectly is set by a command that uses no kept connection.
	connectsDirectly bool
	connect          func() (*cluster, error)
	// kept is set by connect if the command goes through one. connecting is how long that took, as a Duration.
	kept       *keepconn.Client
	connecting atomic.Int64
	// runtimes are closed with the session. They share the one pool, which is nil until a pod is needed.
	runtimes []host.Runtime
	poolMu   sync.Mutex
	pool     *pool.Pool
}

// A cluster is the way to the API server.
type cluster struct {
	config    *rest.Config
	core      *kube.Client
	namespace string
	router    *pool.PortForward
}

func newSession(ctx context.Context, streams genericiooptions.IOStreams) *session {
	s := &session{IOStreams: streams, console: newConsole(streams.ErrOut), flags: genericclioptions.NewConfigFlags(true)}
	s.ErrOut = s.console
	s.connect = sync.OnceValues(func() (*cluster, error) { return s.newCluster(ctx) })
	return s
}

func (s *session) addFlags(flags *pflag.FlagSet) {
	own := pflag.NewFlagSet("", pflag.ContinueOnError)
	s.flags.AddFlags(own)
	s.keep.add(own)
	addSettings(flags, own)
	markPaths(own, "kubeconfig", "cache-dir", "client-certificate", "client-key", "certificate-authority")
}

// newCluster returns once the user has logged in, so that no time limit counts that.
func (s *session) newCluster(ctx context.Context) (*cluster, error) {
	loader := s.flags.ToRawKubeConfigLoader()
	config, err := s.flags.ToRESTConfig()
	if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	// With no kubeconfig at all, client-go would try localhost:8080.
	if config.Host == clientcmd.ClusterDefaults.Server && !s.namesCluster() {
		return nil, errors.New("no cluster is configured; set KUBECONFIG, or pass --kubeconfig or --context")
	}
	namespace, _, err := loader.Namespace()
	if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	config.UserAgent = "kubectl-fnrunner/" + version.Version
	config.QPS = 100
	config.Burst = 200
	config.Dial = (&net.Dialer{Timeout: kube.ConnectLimit, KeepAlive: 30 * time.Second}).DialContext
	config.WarningHandler = s.console
	router := &pool.PortForward{Config: config}
	login := kube.NewLogin(config)
	s.kept = s.joinKeptConnection(ctx, config, namespace)
	if s.kept != nil {
		config = s.kept.Config()
		router.Shared = s.kept
		login = s.kept.Login
	}
	core, err := s.newCoreClient(config)
	if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	slow := time.AfterFunc(loginNoticeAfter, func() { s.console.notice("Waiting for the login") })
	defer slow.Stop()
	begun := time.Now()
	if err := login(ctx); err != nil {
		return nil, err
	}
	s.connecting.Add(int64(time.Since(begun)))
	return &cluster{
		config:    config,
		core:      &kube.Client{CoreV1Interface: core, OnOutage: s.console.noteOutage, Login: login},
		namespace: namespace,
		router:    router,
	}, nil
}

func (s *session) newCoreClient(config *rest.Config) (*corev1client.CoreV1Client, error) {
	config = rest.CopyConfig(config)
	kube.PreferProtobuf(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return &firstRequestTimer{RoundTripper: next, note: func(took time.Duration) { s.connecting.Add(int64(took)) }}
	})
	return corev1client.NewForConfig(config)
}

func (s *session) namesCluster() bool {
	raw, err := s.flags.ToRawKubeConfigLoader().RawConfig()
	return err != nil || raw.CurrentContext != "" || *s.flags.Context != "" || *s.flags.APIServer != ""
}

// openPool returns the session's pool. The options are those of the first call.
func (s *session) openPool(options pool.Options) (*pool.Pool, error) {
	c, err := s.connect()
	if err != nil {
		return nil, err
	}
	s.poolMu.Lock()
	defer s.poolMu.Unlock()
	if s.kept != nil {
		s.kept.UseCache()
	}
	if s.pool == nil {
		options.Client = c.core
		options.Namespace = c.namespace
		options.Router = c.router
		options.Observe = s.console.observe
		options.Retries = pool.DefaultRetries
		s.pool = pool.New(options)
	}
	return s.pool, nil
}

// endRun lets go of all that one run of a command had, but for the connections to pods that stay.
func (s *session) endRun() {
	for _, runtime := range s.runtimes {
		runtime.Close()
	}
	s.runtimes = nil
	if s.pool != nil {
		s.pool.DeleteDisposable()
	}
}

func (s *session) close() {
	if s.pool != nil {
		s.pool.Close()
	}
	s.endRun()
	if s.kept != nil {
		s.kept.Close()
	}
}

// interruptibly reads stdin, which no signal would otherwise cut short.
func interruptibly[T any](ctx context.Context, read func() (T, error)) (value T, err error) {
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	go func() {
		value, err := read()
		done <- result{value: value, err: err}
	}()
	select {
	case r := <-done:
		if r.err != nil {
			return value, fmt.Errorf("standard input: %w", r.err)
		}
		return r.value, nil
	case <-ctx.Done():
		return value, context.Cause(ctx)
	}
}

func (s *session) readResources(ctx context.Context) ([]*krm.Resource, error) {
	return interruptibly(ctx, func() ([]*krm.Resource, error) { return krm.ReadStream(s.In) })
}

func (s *session) readInput(ctx context.Context) ([]byte, error) {
	return interruptibly(ctx, func() ([]byte, error) { return krm.ReadAll(s.In) })
}
