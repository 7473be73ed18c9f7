package pool

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"math/rand/v2"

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

// A Pool holds the Functions of one namespace.
type Pool struct {
	options Options
	// life outlasts any one caller, so that a pod goes on warming without it.
	life  context.Context
	end   context.CancelFunc
	order creationOrder
	// earlyListings holds an *earlyListing for each hash that was guessed.
	earlyListings sync.Map
	// assignsUIDs is set once the cluster has refused our default uid.
	assignsUIDs atomic.Bool
	// injectedMounts are those that the cluster's other webhooks have added to our pods, and that no wrapper may reset.
	injectedMounts atomic.Pointer[[]string]
	// closing keeps work from being added while Close waits for it.
	closing sync.RWMutex
	work    sync.WaitGroup

	mu        sync.Mutex
	functions map[string]*Function
}

// New returns an empty Pool, which must be closed.
func New(options Options) *Pool {
	options.ReadyTimeout = cmp.Or(options.ReadyTimeout, DefaultReadyTimeout)
	if options.Observe == nil {
		options.Observe = func(Event) {}
	}
	p := &Pool{options: options, functions: map[string]*Function{}}
	p.life, p.end = context.WithCancel(context.Background())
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

// Function returns the one Function for a Spec and a digest. With no digest, it accepts whatever image
// its pods have. Its policy is the one given last.
func (p *Pool) Function(spec *podspec.Spec, digest string, policy Policy) *Function {
	return p.function(spec.Hash+digest, policy, func(f *Function) {
		f.spec = spec
		f.image = spec.Image.String()
		f.ledger.podName = spec.Name
		f.ledger.digest = digest
	})
}

func (p *Pool) function(key string, policy Policy, initialize func(*Function)) *Function {
	p.mu.Lock()
	defer p.mu.Unlock()
	f := p.functions[key]
	if f == nil {
		f = &Function{pool: p, ledger: ledger{backoff: p.options.Backoff, waitLimit: p.options.ReadyTimeout}}
		f.ledger.spread = rand.IntN(1 << 16)
		initialize(f)
		p.functions[key] = f
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ledger.policy = policy
	f.wantedAt = time.Now()
	return f
}

func (p *Pool) allFunctions() []*Function {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Values(p.functions))
}

// Load returns the number of pods that are connected, and of calls that wait for one.
func (p *Pool) Load() (pods, waiting int) {
	for _, f := range p.allFunctions() {
		f.mu.Lock()
		pods += len(f.ledger.inState(ready))
		waiting += f.ledger.waitingCalls()
		f.mu.Unlock()
	}
	return pods, waiting
}

// DeleteDisposable deletes the pods of the Disposable Functions, which must have no calls, and forgets those.
func (p *Pool) DeleteDisposable() {
	for _, f := range p.allFunctions() {
		f.mu.Lock()
		disposable := f.ledger.policy.Disposable
		if disposable {
			f.ledger.waiters = nil
		}
		f.mu.Unlock()
		if !disposable {
			continue
		}
		p.mu.Lock()
		delete(p.functions, f.spec.Hash+f.ledger.digest)
		p.mu.Unlock()
		f.disconnect()
		// This goes through even when the caller has been interrupted.
		ctx, cancel := cleanUpContext()
		pods, _ := p.list(ctx, podspec.HashSelector(f.spec.Hash)) // their short TTL does the rest
		for _, pod := range pods {
			_ = deletePod(ctx, p.options.Client, pod, 0)
		}
		cancel()
	}
}

// Close ends all connections. Pods stay, but for those of a Disposable Function.
func (p *Pool) Close() {
	p.closing.Lock()
	p.end()
	p.closing.Unlock()
	p.work.Wait()
	p.DeleteDisposable()
	for _, f := range p.allFunctions() {
		f.disconnect()
	}
}
