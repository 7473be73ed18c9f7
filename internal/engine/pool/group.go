package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// ErrOverloaded means that a call was refused because Policy.MaxQueue calls were waiting.
var ErrOverloaded = errors.New("the function is overloaded")

var errClosed = errors.New("the pool is closed")

// maxVanishedStarts is how many consecutive starts may lose their pod before the calls fail.
const maxVanishedStarts = 8

// Policy says how a Group's pods are used. It does not affect their spec or their names.
type Policy struct {
	// MaxPods limits how many pods the Group grows to while that raises its throughput; see ledger.limits. Zero means
	// DefaultMaxPods. Pods that exist already are used regardless.
	MaxPods int
	// EagerPods is how many pods the Group grows to as soon as GrowAt calls are queued, however quick they are. That is
	// how Porch grows. For pods with unlimited concurrency, GrowAt counts the calls in the least busy pod. For both
	// fields, zero means 1.
	//
	// Set EagerPods if the calls come from independent callers. The Group then never holds a call back from an idle pod.
	EagerPods int
	GrowAt    int
	// MaxQueue limits the calls that wait for a pod. Zero means no limit.
	MaxQueue int
	// Pipelining sends a quick function's next calls to its pod while that runs the current one. This hides the
	// round-trip time of a caller outside the cluster.
	Pipelining bool
	// Disposable deletes the pods when the Pool is closed. The Spec must be salted, so that no other caller uses them.
	Disposable bool
	// SkipsAdded ignores the pods that were added for load, since those retire soon.
	SkipsAdded bool
	// SinglePod allows one pod only, and no replacement once it has answered. It is for a tag that may move and whose
	// digest is unknown, where a second pod might run other code.
	SinglePod bool
}

// DefaultMaxPods is the default Policy.MaxPods. With the default requests, that many pods need 0.4 CPU and 1 GiB.
const DefaultMaxPods = 16

func (p Policy) maxPods() int {
	if p.SinglePod {
		return 1
	}
	return cmp.Or(p.MaxPods, DefaultMaxPods)
}

func (p Policy) eagerPods() int { return min(max(p.EagerPods, 1), p.maxPods()) }

// A Group is the pods of one Spec and one digest, with one queue of calls for them all. It is safe for concurrent use.
type Group struct {
	pool *Pool
	// image names the function in messages.
	image string
	log   klog.Logger
	// Exactly one of spec and replicas is set.
	spec     *podspec.Spec
	replicas *Replicas

	mu     sync.Mutex
	ledger ledger
	// starts counts all starts so far, and vanishedStarts the consecutive ones whose pod went away.
	starts         int
	vanishedStarts int
	// onCreated is Prestart's callback. The next start takes it over.
	onCreated func()
	// decideTimer is set while a timed decision is pending.
	decideTimer *time.Timer
	// lastUsed is when a caller last asked the Pool for this Group.
	lastUsed time.Time
}

// A waitResult ends a waiter's wait, with a pod or an error. A waiter that only asked for pods to be ready gets neither.
type waitResult struct {
	assignment
	err error
}

// update applies a change to the ledger, and executes the decision that follows from it.
func (g *Group) update(change func(l *ledger)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change(&g.ledger)
	// A first call counts while it runs, so that the other Groups make way before it times out.
	for _, r := range g.ledger.pods {
		if g.ledger.callTime == 0 && r.calls > 0 {
			g.pool.timeoutUse.note(time.Since(r.busySince), r.timeout, time.Now())
		}
	}
	g.ledger.poolTimeoutUse = g.pool.timeoutUse.get()
	if g.pool.life.Err() == nil {
		g.execute(decide(&g.ledger, time.Now()))
	}
}

// execute carries out a decision. The caller holds the mutex, so slow work runs in the background and ends with an
// update.
func (g *Group) execute(d decision) {
	l := &g.ledger
	for _, r := range d.disconnect {
		g.log.V(4).Info("Disconnecting from a lost pod", "pod", r.name)
		l.remove(r)
		go r.conn.close()
	}
	for _, a := range d.assign {
		l.noteAssignment(a, time.Now())
		g.answer(a.waiter, waitResult{assignment: a})
	}
	if l.waitingCalls() > 0 || slices.ContainsFunc(d.assign, func(a assignment) bool { return a.waiter.wasRejected() }) {
		l.queuedAt = time.Now()
	}
	for _, w := range d.satisfy {
		g.answer(w, waitResult{})
	}
	for _, w := range d.fail {
		l.failure.reported = l.failure.reported || w.result != nil
		g.answer(w, waitResult{err: l.failure.err})
	}
	if d.list {
		l.listing = true
		g.pool.background(g.list)
	}
	for _, r := range d.connect {
		g.begin(r, 0)
	}
	for _, slot := range d.create {
		r := &record{name: g.spec.Name(slot), isAdded: d.createsAdded}
		l.pods = append(l.pods, r)
		g.begin(r, slot)
	}
	if d.again && g.decideTimer == nil {
		g.decideTimer = time.AfterFunc(decidePeriod, func() { g.update(func(*ledger) { g.decideTimer = nil }) })
	}
	if !l.listing && g.onCreated != nil {
		g.onCreated()
		g.onCreated = nil
	}
}

func (g *Group) answer(w *waiter, answer waitResult) {
	g.ledger.removeWaiter(w)
	if w.result != nil {
		w.result <- answer
	}
}

func (g *Group) list() {
	begun := time.Now()
	g.log.V(4).Info("Listing the pods")
	pods, err := g.findPods(g.pool.life)
	g.update(func(l *ledger) {
		l.listing = false
		if err != nil {
			g.log.V(4).Info("Cannot list the pods", "err", err)
			l.noteFailure(err, time.Now())
			return
		}
		l.noteListing(pods, begun)
		l.listedAt = time.Now()
		for _, r := range l.inState(unusable) {
			g.log.V(4).Info("Skipping a pod", "pod", r.name, "reason", l.whyUnusable(r.pod))
		}
	})
}

// begin connects to a record's pod in the background. If the record has no pod yet, one is created in the slot.
func (g *Group) begin(r *record, slot int) {
	l := &g.ledger
	r.state = starting
	g.log.V(4).Info("Starting to use a pod", "pod", r.name, "exists", r.pod != nil, "waitingCalls", l.waitingCalls())
	s := &podStart{
		group:       g,
		pod:         r.pod,
		slot:        slot,
		isAdded:     r.isAdded,
		mayCreate:   !l.policy.SinglePod || l.callTime == 0,
		isSinglePod: l.policy.SinglePod,
		onCreated:   g.onCreated,
		isFirst:     g.starts == 0,
		// Do not give up on a silent pod that was added for load: a burst of starts may only have slowed its node.
		maySkipSilent: l.maySkipSilent() && !r.isAdded,
		nodeToAvoid:   l.nodeToAvoid(time.Now()),
	}
	g.onCreated = nil
	g.starts++
	g.pool.background(func() {
		begun := time.Now()
		conn, err := s.run(g.pool.life)
		g.update(func(*ledger) {
			// A first pod's start may include the image's pull, and so says little about the next, unless it has an upload.
			if err == nil && s.created && !s.lackedRoom && (s.isAdded || podspec.TakesUpload(s.pod)) {
				l.startTime = lowAverage(l.startTime, time.Since(begun))
			}
			r.pod = s.pod
			g.noteStart(r, conn, err)
		})
	})
}

// noteStart records how a start ended. The caller holds the mutex.
func (g *Group) noteStart(r *record, conn *connection, err error) {
	l := &g.ledger
	if err == nil {
		g.log.V(4).Info("Connected to a pod", "pod", r.name, "node", conn.Pod.Spec.NodeName, "digest", podspec.Digest(conn.Pod))
		r.state = ready
		r.conn = conn
		r.readyAt = time.Now()
		r.busySince = r.readyAt
		r.capacity = podspec.Concurrency(conn.Pod)
		r.acceptsPipelining = r.capacity > 0 && !podspec.HasNetwork(conn.Pod)
		l.failure = startFailure{}
		g.vanishedStarts = 0
		return
	}
	g.log.V(4).Info("Giving up on a pod", "pod", r.name, "err", err)
	if errors.Is(err, errUnreachable) && !l.attached {
		l.noteSilence(r.pod, time.Now())
		r.state = unreachable
		return
	}
	l.remove(r)
	l.listedAt = time.Time{}
	if errors.Is(err, errNotNeeded) {
		l.waiters = slices.DeleteFunc(l.waiters, func(w *waiter) bool { return w.result == nil })
		return
	}
	if errors.Is(err, errGone) && g.vanishedStarts < maxVanishedStarts {
		g.vanishedStarts++
		return
	}
	g.vanishedStarts = 0
	if l.attached && len(l.inState(listed)) > 0 { // Try another replica.
		return
	}
	if r.isAdded && len(l.inState(ready)) == 0 { // Try again as a first pod, which may make room.
		return
	}
	l.noteFailure(err, time.Now())
}

// wait queues a waiter, and returns its result. All pods share the queue, so a call takes whichever pod is free first.
func (g *Group) wait(ctx context.Context, w *waiter) (assignment, error) {
	w.result = make(chan waitResult, 1)
	g.update(func(l *ledger) {
		if limit := l.policy.MaxQueue; limit > 0 && !w.wasRejected() && l.waitingCalls() >= limit {
			w.result <- waitResult{err: fmt.Errorf("%w: %d calls are waiting", ErrOverloaded, limit)}
			return
		}
		l.addWaiter(w)
	})
	notice := time.NewTimer(busyNoticeAfter)
	defer notice.Stop()
	for {
		select {
		case answer := <-w.result:
			return answer.assignment, answer.err
		case <-notice.C:
			g.log.V(6).Info("Still waiting for a pod", "rank", w.rank)
			g.reportLongWait(w)
		case <-g.pool.life.Done():
			return assignment{}, errClosed
		case <-ctx.Done():
			g.withdraw(w)
			return assignment{}, context.Cause(ctx)
		}
	}
}

// reportLongWait sends a Busy event for a call that is queued behind this process's own calls, if no pod can be added.
func (g *Group) reportLongWait(w *waiter) {
	if event := g.busyEvent(""); w.pods == 0 && event.IsAtLimit {
		g.pool.options.Observe(event)
	}
}

func (g *Group) busyEvent(pod string) Event {
	g.mu.Lock()
	defer g.mu.Unlock()
	isAtLimit := len(g.ledger.inState(ready)) >= g.ledger.policy.maxPods()
	return Event{Kind: Busy, Image: g.image, Pod: pod, IsAtLimit: isAtLimit}
}

// withdraw removes a waiter whose caller has left, and releases the pod that it may just have been given.
func (g *Group) withdraw(w *waiter) {
	g.update(func(l *ledger) {
		l.removeWaiter(w)
		select {
		case answer := <-w.result:
			if answer.pod != nil {
				l.noteRelease(answer.pod, false, time.Now())
			}
		default:
		}
	})
}

// Prestart starts a pod in the background, unless the Group has one. It calls onCreated, which must not block, once a pod
// exists or its creation has failed.
func (g *Group) Prestart(onCreated func()) {
	g.update(func(l *ledger) {
		if len(l.inState(ready)) > 0 || len(l.inState(starting)) > 0 || l.listing {
			onCreated()
			return
		}
		if l.backoff == 0 {
			l.failure = startFailure{}
		}
		g.onCreated = onCreated
		l.addWaiter(&waiter{pods: 1, since: time.Now()})
	})
}

// Connect connects to a pod in the background, for a Group that may turn out to be the wrong one. Unlike Prestart, it
// stops replacing a lost pod once ctx ends.
func (g *Group) Connect(ctx context.Context) {
	go func() { _, _ = g.wait(ctx, &waiter{pods: 1, since: time.Now()}) }() // The next call gets this error too.
}

// Warm starts pods until n of them answer, and returns them sorted by name.
func (g *Group) Warm(ctx context.Context, n int) ([]*corev1.Pod, error) {
	for range maxMisses {
		if _, err := g.wait(ctx, &waiter{pods: n, since: time.Now()}); err != nil {
			return nil, err
		}
		if pods := g.greetReady(ctx); len(pods) >= n {
			slices.SortFunc(pods, func(a, b *corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
			return pods, nil
		}
	}
	return nil, errGone
}

// greetReady asks each connected pod for its status. It returns those that answer, and drains the others.
func (g *Group) greetReady(ctx context.Context) []*corev1.Pod {
	g.mu.Lock()
	records := g.ledger.inState(ready)
	g.mu.Unlock()

	var pods []*corev1.Pod
	for _, r := range records {
		if _, err := r.conn.Greet(ctx); err != nil {
			g.update(func(l *ledger) { l.drain(r) })
			continue
		}
		pods = append(pods, r.conn.Pod)
	}
	return pods
}

func (g *Group) disconnect() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, r := range g.ledger.pods {
		if r.conn != nil {
			go r.conn.close() // Closing writes to the network, so do not wait for it.
		}
	}
	g.ledger.pods = nil
}
