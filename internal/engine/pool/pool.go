package pool

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// DefaultReadyTimeout leaves an autoscaler time to add a node.
const DefaultReadyTimeout = 5 * time.Minute

// DefaultRetries is the usual Options.Retries.
const DefaultRetries = 2

// An ImageResolver looks images up where the webhook does not.
type ImageResolver interface {
	Resolve(ctx context.Context, req image.Request) (image.Config, error)
}

// Options configure a Pool.
type Options struct {
	Client    *kube.Client
	Namespace string
	Router    Router
	Images    ImageResolver
	// Wrappers, if set, are uploaded to new pods where no webhook is registered. They are archives, by architecture.
	// The Router must then be a PortForward.
	Wrappers func() (map[string][]byte, error)
	// ReadyTimeout bounds the start of one pod, and a call's wait for pods that are
	// busy with other callers' calls. Zero means DefaultReadyTimeout.
	ReadyTimeout time.Duration
	// Backoff is how long a failed start answers for the calls after it. It doubles
	// with each failure in a row, four times at most. With zero, a failure is reported once.
	Backoff time.Duration
	// Observe, if set, hears how starts get on, and of calls that wait. It must not block.
	Observe func(Event)
	// Retries is how often a call is run again after its pod was lost under it.
	Retries int
	// CacheDir, if set, is where ConnectEarly remembers each function's pod from one process to the next.
	CacheDir string
	// Log is for the Pool's own goroutines. The default is klog's global logger.
	Log klog.Logger
}

// An Event is something that a caller may want to show.
type Event struct {
	Kind  EventKind
	Image string
	Pod   string
	// Stage and Obstacle, which is what holds the pod up if anything, are set for Progress.
	Stage    podstate.Stage
	Obstacle string
	// IsAtLimit is set for Busy, if the function has all the pods that it may.
	IsAtLimit bool
}

// An EventKind says what an Event is about.
type EventKind int

const (
	// Progress is a step in the start of a pod.
	Progress EventKind = iota
	// Created comes once, to the caller that made the pod.
	Created
	// StartEnded follows a pod's last Progress, whether or not it is ready.
	StartEnded
	// Busy means that a call has been waiting for its turn at a pod.
	Busy
)

// A Pool holds the Groups of one namespace.
type Pool struct {
	options Options
	// life outlasts any one caller, so that a pod goes on warming without it.
	life  context.Context
	end   context.CancelFunc
	log   klog.Logger
	early earlyState
	// assignsUIDs is set once the cluster has refused our default uid.
	assignsUIDs atomic.Bool
	// injectedMounts are those that the cluster's other webhooks have added to our pods, and that no wrapper may reset.
	injectedMounts atomic.Pointer[[]string]
	// closing keeps work from being added while Close waits for it.
	closing sync.RWMutex
	work    sync.WaitGroup

	mu     sync.Mutex
	groups map[string]*Group
}

// New returns an empty Pool, which must be closed.
func New(options Options) *Pool {
	options.ReadyTimeout = cmp.Or(options.ReadyTimeout, DefaultReadyTimeout)
	if options.Observe == nil {
		options.Observe = func(Event) {}
	}
	if options.Log.IsZero() {
		options.Log = klog.Background()
	}
	p := &Pool{options: options, log: options.Log, groups: map[string]*Group{}}
	p.life, p.end = context.WithCancel(klog.NewContext(context.Background(), p.log))
	return p
}

// Namespace returns the namespace in which the pool creates pods.
func (p *Pool) Namespace() string { return p.options.Namespace }

// Client returns the way to the API server.
func (p *Pool) Client() *kube.Client { return p.options.Client }

func (p *Pool) background(task func()) {
	p.closing.RLock()
	defer p.closing.RUnlock()
	if p.life.Err() == nil {
		p.work.Go(task)
	}
}

// Group returns the one Group for a Spec and a digest. With no digest, it accepts whatever image
// its pods have. Its policy is the one given last.
func (p *Pool) Group(spec *podspec.Spec, digest string, policy Policy) *Group {
	return p.group(spec.Hash+digest, policy, func(g *Group) {
		g.spec = spec
		g.image = spec.Image.String()
		g.ledger.podName = spec.Name
		g.ledger.identity = identity{spec: spec, digest: digest}
	})
}

func (p *Pool) group(key string, policy Policy, initialize func(*Group)) *Group {
	p.mu.Lock()
	defer p.mu.Unlock()
	g := p.groups[key]
	if g == nil {
		g = &Group{pool: p, ledger: ledger{backoff: p.options.Backoff, waitLimit: p.options.ReadyTimeout}}
		g.ledger.spread = rand.IntN(1 << 16)
		initialize(g)
		g.log = p.log.WithValues("image", g.image)
		p.groups[key] = g
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.ledger.policy = policy
	g.wantedAt = time.Now()
	return g
}

func (p *Pool) allGroups() []*Group {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Values(p.groups))
}

// Load returns the number of pods that are connected, and of calls that wait for one.
func (p *Pool) Load() (pods, waiting int) {
	for _, g := range p.allGroups() {
		g.mu.Lock()
		pods += len(g.ledger.inState(ready))
		waiting += g.ledger.waitingCalls()
		g.mu.Unlock()
	}
	return pods, waiting
}

// DeleteDisposable deletes the pods of the Disposable Groups, which must have no calls, and forgets those.
func (p *Pool) DeleteDisposable() {
	for _, g := range p.allGroups() {
		g.mu.Lock()
		disposable := g.ledger.policy.Disposable
		if disposable {
			g.ledger.waiters = nil
		}
		g.mu.Unlock()
		if !disposable {
			continue
		}
		p.mu.Lock()
		delete(p.groups, g.spec.Hash+g.identity().digest)
		p.mu.Unlock()
		g.disconnect()
		// This goes through even when the caller has been interrupted.
		ctx, cancel := cleanUpContext()
		pods, _ := p.list(ctx, podspec.HashSelector(g.spec.Hash)) // their short TTL does the rest
		for _, pod := range pods {
			_ = deletePod(ctx, p.options.Client, pod, 0)
		}
		cancel()
	}
}

// Close ends all connections. Pods stay, but for those of a Disposable Group.
func (p *Pool) Close() {
	p.closing.Lock()
	p.end()
	p.closing.Unlock()
	p.work.Wait()
	p.DeleteDisposable()
	for _, g := range p.allGroups() {
		g.disconnect()
	}
}
