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

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// DefaultReadyTimeout is the default Options.ReadyTimeout. It is long enough for an autoscaler to add a node.
const DefaultReadyTimeout = 5 * time.Minute

// DefaultRetries is the Options.Retries of the plugin and the Go library.
const DefaultRetries = 2

// Options configure a Pool.
type Options struct {
	Client    *kube.Client
	Namespace string
	Router    Router
	// Images looks up images when the webhook does not.
	Images admission.ImageResolver
	// Wrappers, if set, returns an archive of the wrapper for each architecture. If no webhook is registered, the Pool
	// uploads one to each new pod. The Router must then be a PortForward.
	Wrappers func() (map[string][]byte, error)
	// ReadyTimeout bounds the start of one pod, and a call's wait for pods that are
	// busy with other callers' calls. Zero means DefaultReadyTimeout.
	ReadyTimeout time.Duration
	// Backoff is how long calls fail at once with the error of a failed start, before another start is tried. It doubles
	// with each consecutive failure, at most four times. If it is zero, a failure is reported once.
	Backoff time.Duration
	// Observe, if set, is called with the progress of each start, and for calls that wait long. It must not block.
	Observe func(Event)
	// Retries is how many times a call is run again after its pod was lost in mid-call.
	Retries int
	// CacheDir, if set, is where ConnectEarly remembers each function's pod from one process to the next.
	CacheDir string
	// Log is for the Pool's own goroutines. The default is klog's global logger.
	Log klog.Logger
}

// An Event is a change that a program may want to show to its user.
type Event struct {
	Kind  EventKind
	Image string
	Pod   string
	// Stage and Obstacle are set for Progress. Obstacle says what is holding the pod up, and may be "".
	Stage    podstate.Stage
	Obstacle string
	// IsAtLimit is set for Busy if the Group may not add another pod.
	IsAtLimit bool
}

// An EventKind says what an Event is about.
type EventKind int

const (
	// Progress means that a starting pod has reached another stage.
	Progress EventKind = iota
	// Created means that this process has created a pod.
	Created
	// StartEnded follows a pod's last Progress, whether or not it is ready.
	StartEnded
	// Busy means that a call has been waiting for a busy pod.
	Busy
)

// A Pool holds the Groups of one namespace. It is safe for concurrent use.
type Pool struct {
	options Options
	// life ends when the Pool is closed. Starts run under it, so that they go on when their caller gives up.
	life  context.Context
	end   context.CancelFunc
	log   klog.Logger
	early earlyState
	// assignsUIDs is set once the cluster has refused our default uid, as OpenShift does.
	assignsUIDs atomic.Bool
	// injectedMounts are the mounts that other admission webhooks have added to our pods. The wrapper must not reset
	// them.
	injectedMounts atomic.Pointer[[]string]
	timeoutUse     timeoutUse
	// claiming keeps two added pods from choosing the same idle pod to displace.
	claiming sync.Mutex
	// deleteFinished runs once, after the Pool's first creation.
	deleteFinished sync.Once
	// uploader is the method upload. A simulation replaces it.
	uploader func(ctx context.Context, pod *corev1.Pod, onProgress func(percent int)) error
	// closing keeps new background work from starting while Close waits for the rest.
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
	p.uploader = p.upload
	p.life, p.end = context.WithCancel(klog.NewContext(context.Background(), p.log))
	return p
}

// Namespace returns the namespace in which the pool creates pods.
func (p *Pool) Namespace() string { return p.options.Namespace }

// Client returns the Pool's client of the API server.
func (p *Pool) Client() *kube.Client { return p.options.Client }

func (p *Pool) background(task func()) {
	p.closing.RLock()
	defer p.closing.RUnlock()
	if p.life.Err() == nil {
		p.work.Go(task)
	}
}

// Group returns the Group of a Spec and a digest, and sets its policy. The digest is "" for an image that is never
// looked up. Repeated calls return the same Group until Sweep or DeleteDisposable forgets it.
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
		g.ledger.slotOffset = rand.IntN(1 << 16)
		initialize(g)
		g.log = p.log.WithValues("image", g.image)
		p.groups[key] = g
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.ledger.policy = policy
	g.lastUsed = time.Now()
	return g
}

func (p *Pool) allGroups() []*Group {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Values(p.groups))
}

// Load returns the number of connected pods, and the number of calls that are waiting for a pod.
func (p *Pool) Load() (pods, waiting int) {
	for _, g := range p.allGroups() {
		g.mu.Lock()
		pods += len(g.ledger.inState(ready))
		waiting += g.ledger.waitingCalls()
		g.mu.Unlock()
	}
	return pods, waiting
}

// DeleteDisposable deletes the pods of the Disposable Groups, and forgets those Groups. They must have no calls.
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
		// Delete the pods even if the caller has been interrupted.
		ctx, cancel := cleanUpContext()
		pods, _ := p.list(ctx, podspec.HashSelector(g.spec.Hash)) // If this fails, their short TTL ends them.
		for _, pod := range pods {
			_ = deletePod(ctx, p.options.Client, pod, 0)
		}
		cancel()
	}
}

// Close ends all connections, and deletes the pods of the Disposable Groups. Other pods stay warm.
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
