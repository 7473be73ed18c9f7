package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/keepconn"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/internal/version"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/inventory"
)

const credentialsNoticeAfter = 3 * time.Second

// A Connection gives a command its API client and its pool of pods. It connects when they are first needed.
type Connection struct {
	// Flags are kubectl's connection flags.
	Flags *genericclioptions.ConfigFlags
	// IsDirect is set by a command that must not use a kept connection.
	IsDirect bool
	// Refusal, if set, is the error that Connect returns without connecting.
	Refusal error
	// Connect connects once. It waits for any credential plugin, so that no later timeout counts an interactive login.
	Connect func() (*Cluster, error)

	console *Console
	keep    keepFlag
	// kept is set by Connect if the command goes through a kept connection.
	kept *keepconn.Client

	mu sync.Mutex
	// pool is nil until a pod is needed.
	pool *pool.Pool
	// creationNotice says where the pool creates pods, and hasCreated is set once it has created one.
	creationNotice string
	hasCreated     atomic.Bool
}

// A Cluster is the API server, and the command's namespace there.
type Cluster struct {
	Config    *rest.Config
	Client    *kube.Client
	Namespace string
	Router    *pool.PortForward
}

// Inventory returns the means to list and probe the cluster's evaluator pods.
func (c *Cluster) Inventory() inventory.Inventory {
	return inventory.Inventory{Client: c.Client, Router: c.Router}
}

// AddFlags adds kubectl's connection flags, --keep-connection and -v.
func (c *Connection) AddFlags(flags *pflag.FlagSet) {
	own := pflag.NewFlagSet("", pflag.ContinueOnError)
	c.Flags.AddFlags(own)
	own.Var(&c.keep, "keep-connection", "Keep the credentials and the connections in a background process for later commands, "+
		"until it has been idle for `DURATION`; 0 uses none")
	c.console.verbosity.add(own)
	AddSettings(flags, own)
	MarkPaths(own, "kubeconfig", "cache-dir", "client-certificate", "client-key", "certificate-authority")
}

// CacheDir returns the plugin's directory in kubectl's cache.
func (c *Connection) CacheDir() string { return filepath.Join(*c.Flags.CacheDir, "fnrunner") }

func (c *Connection) connect(ctx context.Context) (*Cluster, error) {
	if c.Refusal != nil {
		return nil, c.Refusal
	}
	config, namespace, err := c.loadConfig()
	if err != nil {
		return nil, err
	}
	router := &pool.PortForward{Config: c.withRequestLog(config)}
	c.kept = c.joinKeptConnection(ctx, config, namespace)
	if c.kept != nil {
		config = c.kept.Config()
		router.Shared = c.kept
	}
	config = c.withRequestLog(config)
	client, err := kube.NewClient(config)
	if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	client.OnOutage = func(error) { c.console.Notice("Waiting for the cluster, which does not answer") }
	if c.kept != nil {
		client.Authenticate = c.kept.Authenticate
	}

	slow := time.AfterFunc(credentialsNoticeAfter, func() { c.console.Notice("Waiting for the credential plugin") })
	defer slow.Stop()
	if err := client.Authenticate(ctx); err != nil {
		return nil, err
	}
	return &Cluster{Config: config, Client: client, Namespace: namespace, Router: router}, nil
}

// withRequestLog returns a configuration whose requests are logged, if -v asks for that.
func (c *Connection) withRequestLog(config *rest.Config) *rest.Config {
	if !c.console.verbosity.isAtLeast(levelRequests) {
		return config
	}
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return requestLogger{next: next, log: c.console.Logger()}
	})
	return config
}

func (c *Connection) loadConfig() (config *rest.Config, namespace string, err error) {
	config, err = c.Flags.ToRESTConfig()
	if err != nil {
		return nil, "", fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	// With no kubeconfig at all, client-go would try localhost:8080.
	if config.Host == clientcmd.ClusterDefaults.Server && !c.namesCluster() {
		return nil, "", errors.New("no cluster is configured; set KUBECONFIG, or pass --kubeconfig or --context")
	}
	namespace, _, err = c.Flags.ToRawKubeConfigLoader().Namespace()
	if err != nil {
		return nil, "", fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	if config.ExecProvider != nil {
		if config.ExecProvider.PluginPolicy, err = credentialPluginPolicy(); err != nil {
			return nil, "", err
		}
	}
	config.UserAgent = "kubectl-fnrunner/" + version.Version
	// Leave the rate to the API server. client-go's limiter would fail a request just before its deadline, with an obscure error.
	config.QPS = -1
	config.Dial = kube.Dial
	config.WarningHandler = c.console
	return config, namespace, nil
}

func (c *Connection) namesCluster() bool {
	raw, err := c.Flags.ToRawKubeConfigLoader().RawConfig()
	return err != nil || raw.CurrentContext != "" || *c.Flags.Context != "" || *c.Flags.APIServer != ""
}

// Pool connects, and returns the command's one pool. Its options are those of the first call.
func (c *Connection) Pool(options pool.Options) (*pool.Pool, error) {
	cluster, err := c.Connect()
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pool != nil {
		return c.pool, nil
	}
	if c.kept != nil {
		c.kept.UseCache()
		cluster.Client.CachesFirstReads = true
	}
	options.Client = cluster.Client
	options.Namespace = cluster.Namespace
	options.Router = cluster.Router
	c.creationNotice = fmt.Sprintf("Pods were created in the namespace %q of the context %q",
		cluster.Namespace, cmp.Or(c.Identity().Context, cluster.Client.Host))
	options.Observe = c.observe
	options.Retries = pool.DefaultRetries
	c.pool = pool.New(options)
	return c.pool, nil
}

// observe shows the pool's events. When a pod is created, it names the context and the namespace: at once on a terminal,
// and otherwise in Close, so that the line does not come between a step's lines at a time that varies.
func (c *Connection) observe(event pool.Event) {
	c.console.observe(event)
	if event.Kind != pool.Created {
		return
	}
	c.hasCreated.Store(true)
	if c.console.IsTerminal() {
		c.console.Notice(c.creationNotice)
	}
}

// Pods returns how many pods are serving this command's calls.
func (c *Connection) Pods() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pool == nil {
		return 0
	}
	pods, _ := c.pool.Load()
	return pods
}

// DeleteDisposablePods deletes the pods that were made for a single run, and keeps the connections to all others.
// --watch calls it between runs.
func (c *Connection) DeleteDisposablePods() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pool != nil {
		c.pool.DeleteDisposable()
	}
}

// Close closes all connections, and deletes the pods that were made for a single run.
func (c *Connection) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pool != nil {
		c.pool.Close()
	}
	if c.hasCreated.Load() {
		c.console.Notice(c.creationNotice)
	}
	if c.kept != nil {
		c.kept.Close()
	}
}

// A keepFlag is --keep-connection. A command without it never uses a kept connection,
// because that may hold the credentials of another user.
type keepFlag time.Duration

func (*keepFlag) Type() string { return "duration" }

func (f *keepFlag) String() string { return time.Duration(*f).String() }

func (f *keepFlag) Set(text string) error {
	duration, err := time.ParseDuration(text)
	if err != nil || duration < 0 {
		return fmt.Errorf("%q must be a time such as 10m or 8h, or 0", text)
	}
	*f = keepFlag(duration)
	return nil
}

// joinKeptConnection connects to the background process, and starts it if needed.
// It returns nil if the command must connect to the API server directly.
func (c *Connection) joinKeptConnection(ctx context.Context, config *rest.Config, namespace string) *keepconn.Client {
	if c.IsDirect {
		return nil
	}
	client, err := keepconn.Join(ctx, keepconn.Options{
		Config:    config,
		Identity:  c.Identity(),
		Namespace: namespace,
		Keep:      time.Duration(c.keep),
	})
	if err != nil && c.keep > 0 && ctx.Err() == nil {
		c.console.Warn("the connection is not kept: " + err.Error())
	}
	return client
}

// Identity returns the kubeconfig, context and version that identify this command's kept connection.
func (c *Connection) Identity() keepconn.Identity {
	loader := c.Flags.ToRawKubeConfigLoader()
	files := loader.ConfigAccess().GetLoadingPrecedence()
	for i := range files {
		files[i], _ = filepath.Abs(files[i])
	}
	identity := keepconn.Identity{
		Kubeconfig: strings.Join(files, string(filepath.ListSeparator)),
		Context:    *c.Flags.Context,
		Version:    version.Version,
	}
	if raw, err := loader.RawConfig(); err == nil && identity.Context == "" {
		identity.Context = raw.CurrentContext
	}
	return identity
}
