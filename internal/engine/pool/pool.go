package pool

import (
	"cmp"
	"context"
	"math/rand/v2"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podclient"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// DefaultReadyTimeout is the default Options.ReadyTimeout.
const DefaultReadyTimeout = podclient.DefaultReadyTimeout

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
	// with each consecutive failure, at most four times. If it is zero, only the calls that were waiting fail.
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
	// Pods makes the Pool's requests to the API server.
	Pods    *podclient.Client
	options Options
	// life ends when the Pool is closed. Starts run under it, so that they go on when their caller gives up.
	life  context.Context
	end   context.CancelFunc
	work  sync.WaitGroup
	early earlyState
	// displacing keeps two starts from choosing the same pod to displace. It is a channel and not a mutex, because
	// the clock of testing/synctest stands still while a goroutine waits for a mutex.
	displacing chan struct{}
	// sweepAfterCreation runs once, after the Pool's first creation.
	sweepAfterCreation sync.Once
	// upload is Pods.Upload. A simulation replaces it.
	upload func(ctx context.Context, pod *corev1.Pod, onProgress func(percent int)) error

	// mu guards the fields below, and the state of all Groups, since they share the cluster's room and CPU.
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
	pods := &podclient.Client{
		Kube:      options.Client,
		Namespace: options.Namespace,
		Images:    options.Images,
		Wrappers:  options.Wrappers,
	}
	if router, ok := options.Router.(*PortForward); ok {
		pods.AttachConfig = router.ownConfig
	}
	p := &Pool{Pods: pods, options: options, upload: pods.Upload, groups: map[string]*Group{}}
	p.displacing = make(chan struct{}, 1)
	p.life, p.end = context.WithCancel(klog.NewContext(context.Background(), options.Log))
	return p
}

// Group returns the Group of a Spec and a digest, and sets its policy. The digest is "" for an image that is never
// looked up. Repeated calls return the same Group until Sweep or DeleteDisposable forgets it.
func (p *Pool) Group(spec *podspec.Spec, digest string, policy Policy) *Group {
	return p.group(spec.Hash+digest, policy, func(g *Group) {
		g.spec = spec
		g.image = spec.Image.String()
		g.ledger.podName = spec.Name
		g.ledger.identity = podclient.Identity{Spec: spec, Digest: digest}
	})
}

func (p *Pool) group(key string, policy Policy, initialize func(*Group)) *Group {
	p.mu.Lock()
	defer p.mu.Unlock()
	g := p.groups[key]
	if g == nil {
		g = &Group{pool: p, ledger: ledger{backoff: p.options.Backoff, waitLimit: p.options.ReadyTimeout}}
		g.ledger.slotOffset = newRandom().IntN(1 << 16)
		initialize(g)
		g.log = p.options.Log.WithValues("image", g.image)
		p.groups[key] = g
	}
	g.ledger.policy = policy
	g.lastUsed = time.Now()
	return g
}

// newRandom returns a generator that differs between processes. It is seeded by the clock, so that a simulation with
// a clock of its own can be repeated.
func newRandom() *rand.Rand { return rand.New(rand.NewPCG(uint64(time.Now().UnixNano()), 0)) }

// Load returns the number of connected pods, and the number of calls that are waiting for a pod.
func (p *Pool) Load() (pods, waiting int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, g := range p.groups {
		pods += g.ledger.count(ready)
		waiting += countCalls(g.ledger.waiters)
	}
	return pods, waiting
}

// groupOf returns the most recently used Group of a Spec's hash, or nil. The caller holds the mutex.
func (p *Pool) groupOf(hash string) (found *Group) {
	for _, g := range p.groups {
		if g.spec != nil && g.spec.Hash == hash && (found == nil || g.lastUsed.After(found.lastUsed)) {
			found = g
		}
	}
	return found
}

// DeleteDisposable deletes the pods of the Disposable Groups, and forgets those Groups. They must have no calls.
func (p *Pool) DeleteDisposable() {
	for _, g := range p.removeGroups(func(g *Group) bool { return g.ledger.policy.Disposable }) {
		p.Pods.ForceDeleteAll(p.life, g.spec)
	}
}

// removeGroups disconnects and forgets the Groups that match, and returns them.
func (p *Pool) removeGroups(matches func(*Group) bool) (removed []*Group) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, g := range p.groups {
		if !matches(g) {
			continue
		}
		for _, r := range g.ledger.inState(ready, draining) {
			go r.conn.close() // Closing writes to the network, so do not wait for it.
		}
		g.ledger.pods = nil
		g.ledger.waiters = nil
		delete(p.groups, key)
		removed = append(removed, g)
	}
	return removed
}

// Close ends all connections, and deletes the pods of the Disposable Groups. Other pods stay warm.
func (p *Pool) Close() {
	p.mu.Lock() // Work begins only under the mutex, so none can begin after this.
	p.end()
	p.mu.Unlock()
	p.work.Wait()
	p.DeleteDisposable()
	p.removeGroups(func(*Group) bool { return true })
}
