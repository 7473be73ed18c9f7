package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podclient"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// ErrOverloaded means that a call was refused because Policy.MaxQueue calls were waiting.
var ErrOverloaded = errors.New("the function is overloaded")

var errClosed = errors.New("the pool is closed")

// maxVanishedStarts is how many consecutive starts may lose their pod before the calls fail.
const maxVanishedStarts = 8

// A Group is the pods of one Spec and one digest, with one queue of calls for them all. It is safe for concurrent use.
type Group struct {
	pool *Pool
	// image names the function in messages.
	image string
	log   klog.Logger
	// Exactly one of spec and replicas is set.
	spec     *podspec.Spec
	replicas *Replicas

	// The Pool's mutex guards the other fields.
	ledger ledger
	// starts counts all starts so far, and vanishedStarts the consecutive ones whose pod went away.
	starts         int
	vanishedStarts int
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
	g.pool.mu.Lock()
	defer g.pool.mu.Unlock()
	g.updateLocked(change)
}

func (g *Group) updateLocked(change func(l *ledger)) {
	l := &g.ledger
	l.now = time.Now()
	change(l)
	l.others = g.otherGroups()
	if g.pool.life.Err() == nil {
		g.execute(decide(l))
	}
}

// read returns what a function reads from a Group's ledger.
func read[T any](g *Group, get func(l *ledger) T) T {
	g.pool.mu.Lock()
	defer g.pool.mu.Unlock()
	return get(&g.ledger)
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
		l.noteAssignment(a)
		g.answer(a.waiter, waitResult{assignment: a})
	}
	for _, w := range d.satisfy {
		g.answer(w, waitResult{})
	}
	for _, w := range d.fail {
		g.answer(w, waitResult{err: l.failure.err})
	}
	if d.list {
		l.listing = true
		g.pool.work.Go(g.list)
	}
	for _, r := range d.connect {
		r.isAdded = d.createsAdded && !l.attached && r.wasAdded() && r.pod.Spec.NodeName == ""
		g.begin(r, 0)
	}
	if len(d.create) > 0 && d.createsAdded {
		s := l.throughput.scaling(l.now)
		g.log.V(4).Info("Adding pods", "count", len(d.create), "pods", l.count(ready, starting), "queuedCalls", l.queuedCalls(),
			"callTime", l.expectedCallTime(), "cpuTime", l.cpuTime, "startTime", l.expectedStartTime(),
			"speedUp", s.speedUp, "busyPods", s.bestPods)
	}
	for _, slot := range d.create {
		r := &record{name: g.spec.Name(slot), isAdded: d.createsAdded}
		l.pods = append(l.pods, r)
		g.begin(r, slot)
	}
	if l.queuedCalls() > 0 || len(d.create)+len(d.connect) > 0 {
		l.queuedAt = l.now
	}
	if d.again && g.decideTimer == nil {
		g.decideTimer = time.AfterFunc(decidePeriod, func() { g.update(func(*ledger) { g.decideTimer = nil }) })
	}
}

func (g *Group) answer(w *waiter, answer waitResult) {
	g.ledger.removeWaiter(w)
	w.result <- answer
}

func (g *Group) list() {
	begun := time.Now()
	g.log.V(4).Info("Listing the pods")
	pods, err := g.findPods(g.pool.life)
	g.update(func(l *ledger) {
		l.listing = false
		if err != nil {
			g.log.V(4).Info("Cannot list the pods", "err", err)
			l.noteFailure(err)
			return
		}
		l.noteListing(pods, begun)
		l.listedAt = l.now
		for _, r := range l.inState(unusable) {
			g.log.V(4).Info("Skipping a pod", "pod", r.name, "reason", l.whyUnusable(r.pod))
		}
	})
}

// begin connects to a record's pod in the background. If the record has no pod yet, one is created in the slot.
func (g *Group) begin(r *record, slot int) {
	l := &g.ledger
	r.state = starting
	g.log.V(4).Info("Starting to use a pod", "pod", r.name, "exists", r.pod != nil, "waitingCalls", countCalls(l.waiters))
	s := &podStart{
		group:     g,
		record:    r,
		pod:       r.pod,
		slot:      slot,
		created:   r.pod == nil,
		mayCreate: !l.policy.SinglePod || l.callTime == 0,
		isFirst:   g.starts == 0,
		// Do not give up on a silent pod that was added for load: a burst of starts may only have slowed its node.
		maySkipSilent: l.maySkipSilent() && !r.isAdded,
		nodeToAvoid:   l.nodeToAvoid(),
	}
	g.starts++
	begun := l.now
	g.pool.work.Go(func() {
		conn, err := s.run(g.pool.life)
		g.update(func(l *ledger) {
			// A first pod's start may include the image's pull, and so says little about the next, unless it has an upload.
			if err == nil && s.created && !r.lacksRoom && (r.isAdded || podspec.TakesUpload(s.pod)) {
				l.startTime = lowAverage(l.startTime, l.now.Sub(begun))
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
		r.readyAt = l.now
		r.usedAt = l.now
		r.capacity = podspec.Concurrency(conn.Pod)
		r.acceptsPipelining = r.capacity > 0 && !podspec.HasNetwork(conn.Pod)
		l.failure = startFailure{}
		g.vanishedStarts = 0
		return
	}
	g.log.V(4).Info("Giving up on a pod", "pod", r.name, "err", err)
	if errors.Is(err, errUnreachable) && !l.attached {
		l.noteSilence(r.pod)
		r.state = unreachable
		return
	}
	l.remove(r)
	l.listedAt = time.Time{}
	if r.isAdded && errors.Is(err, podclient.ErrGone) {
		l.displacedAt = l.now
	}
	switch {
	case errors.Is(err, errNotNeeded):
		l.dropStartAhead()
	case errors.Is(err, podclient.ErrGone) && g.vanishedStarts < maxVanishedStarts:
		g.vanishedStarts++
	case l.attached && l.count(listed) > 0: // Try another replica.
	case r.isAdded && l.count(ready) == 0: // Try again as a first pod, which may make room.
	default:
		g.vanishedStarts = 0
		l.noteFailure(err)
	}
}

// wait queues a waiter, and returns its result. All pods share the queue, so a call takes whichever pod is free first.
func (g *Group) wait(ctx context.Context, w *waiter) (assignment, error) {
	w.result = make(chan waitResult, 1)
	g.update(func(l *ledger) {
		if limit := l.policy.MaxQueue; limit > 0 && !w.wasRejected() && countCalls(l.waiters) >= limit {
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
			// Report a call that is queued behind this process's own calls, if no pod can be added.
			if event := g.busyEvent(""); w.pods == 0 && event.IsAtLimit {
				g.pool.options.Observe(event)
			}
		case <-g.pool.life.Done():
			return assignment{}, errClosed
		case <-ctx.Done():
			g.withdraw(w)
			return assignment{}, context.Cause(ctx)
		}
	}
}

func (g *Group) busyEvent(pod string) Event {
	isAtLimit := read(g, func(l *ledger) bool { return l.count(ready) >= l.policy.maxPods() })
	return Event{Kind: Busy, Image: g.image, Pod: pod, IsAtLimit: isAtLimit}
}

// withdraw removes a waiter whose caller has left, and releases the pod that it may just have been given.
func (g *Group) withdraw(w *waiter) {
	g.update(func(l *ledger) {
		l.removeWaiter(w)
		select {
		case answer := <-w.result:
			if answer.pod != nil {
				l.noteRelease(answer.pod)
			}
		default:
		}
	})
}

// StartAhead connects to a pod in the background, and starts one if there is none. Once ctx has ended, it begins no
// further start. It reports no error, since the next call meets the same one.
func (g *Group) StartAhead(ctx context.Context) {
	w := &waiter{pods: 1, isStartAhead: true, since: time.Now(), result: make(chan waitResult, 1)}
	g.update(func(l *ledger) {
		if !slices.ContainsFunc(l.waiters, func(other *waiter) bool { return other.isStartAhead }) {
			l.addWaiter(w)
		}
	})
	context.AfterFunc(ctx, func() { g.withdraw(w) })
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
	return nil, podclient.ErrGone
}

// greetReady asks each connected pod for its status. It returns those that answer, and drains the others.
func (g *Group) greetReady(ctx context.Context) []*corev1.Pod {
	var pods []*corev1.Pod
	for _, r := range read(g, func(l *ledger) []*record { return l.inState(ready) }) {
		if _, err := r.conn.Greet(ctx); err != nil {
			g.update(func(l *ledger) { l.drain(r) })
			continue
		}
		pods = append(pods, r.conn.Pod)
	}
	return pods
}
