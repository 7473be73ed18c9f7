package runner

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"k8s.io/utils/lru"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// startBackoff is how long a pod's failure to start first answers for later calls.
const startBackoff = 2 * time.Second

// pods is the cluster side of the pod evaluator: its pool, and the operator's config.
type pods struct {
	opts      *options
	log       *slog.Logger
	warn      func(string)
	telemetry *telemetry
	registry  *registry
	// binaries is nil when that runtime is disabled.
	binaries *binaries

	pool    *pool.Pool
	core    *kube.Client
	dynamic dynamic.Interface
	// home is the runner's own namespace.
	home    string
	started time.Time
	config  atomic.Pointer[config]
	// plans holds a *plan for each Target's key.
	plans   *lru.Cache
	digests *cache[string]
}

func loadRESTConfig() (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("the pod evaluator needs a cluster: %w", err)
	}
	config.QPS = 100
	config.Burst = 200
	// The proxy variables are meant for registries.
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	return config, nil
}

// start connects to the cluster, and keeps the config and the pods in order until life ends.
func (p *pods) start(life context.Context) error {
	config, err := loadRESTConfig()
	if err != nil {
		return err
	}
	if p.core, err = kube.NewClient(config); err != nil {
		return err
	}
	if p.dynamic, err = dynamic.NewForConfig(config); err != nil {
		return err
	}
	home, _ := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
	p.home = cmp.Or(strings.TrimSpace(string(home)), "porch-system")
	p.started = time.Now()
	p.plans = lru.New(cacheSize)
	p.digests = newCache[string](life, p.log)
	p.pool = pool.New(pool.Options{
		Client:       p.core,
		Namespace:    p.opts.namespace,
		Router:       pool.Direct(p.opts.dial),
		Images:       p.registry,
		ReadyTimeout: p.opts.readyTimeout,
		Backoff:      startBackoff,
		Retries:      p.opts.retries,
		Observe:      p.observe,
	})
	p.telemetry.gauge("fnrunner_pods", "Pods that this replica is connected to.", func() int {
		connected, _ := p.pool.Load()
		return connected
	})
	p.telemetry.gauge("fnrunner_queue_length", "Calls that wait for a pod.", func() int {
		_, waiting := p.pool.Load()
		return waiting
	})
	p.reload(life)
	go every(life, p.opts.reloadInterval, p.reload)
	go every(life, p.opts.scanInterval, p.scan)
	return nil
}

// followBinaries is start for a runner with no pods, which reads only the FunctionConfigs, if it has a cluster.
func (p *pods) followBinaries(life context.Context) {
	rest, err := loadRESTConfig()
	if err == nil {
		p.dynamic, err = dynamic.NewForConfig(rest)
	}
	if err != nil {
		return
	}
	var current config
	reload := func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, kube.RequestLimit)
		defer cancel()
		functions, err := p.readFunctionConfigs(ctx, len(current.functions) > 0)
		if err != nil {
			p.logError("cannot read the FunctionConfigs", err)
			return
		}
		current.functions = functions
		p.binaries.update(current.binaries(p.opts.prefix))
	}
	reload(life)
	go every(life, p.opts.reloadInterval, reload)
}

// every first waits for one interval.
func every(ctx context.Context, interval time.Duration, do func(context.Context)) {
	_ = wait.PollUntilContextCancel(ctx, interval, false, func(ctx context.Context) (bool, error) {
		do(ctx)
		return false, nil
	})
}

func (p *pods) observe(event pool.Event) {
	switch {
	case event.Kind == pool.Created:
		p.telemetry.coldStarts.Inc()
		p.log.Info("created a pod", "image", event.Image, "pod", event.Pod)
	case event.Kind == pool.Busy:
		p.log.Debug("waiting for a busy pod; --max-parallel-pods-per-function allows more",
			"image", event.Image, "pod", event.Pod)
	case event.Obstacle != "":
		p.log.Warn("waiting for a pod", "image", event.Image, "pod", event.Pod, "reason", event.Obstacle)
	}
}

func (p *pods) logError(message string, err error) {
	p.log.Error(message, "error", remedies.Add(kube.Explain(err)).Error())
}
