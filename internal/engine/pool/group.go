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

// ErrOverloaded means that a Group's queue is full.
var ErrOverloaded = errors.New("the function is overloaded")

var errClosed = errors.New("the pool is closed")

// maxVanished bounds how often in a row a start begins anew because its pod went away.
const maxVanished = 8

// Policy says how a Group's pods are used. It is no part of their identity.
type Policy struct {
	// MaxPods bounds the pods that are added because the calls that wait would take longer than a pod's start.
	// Zero means DefaultMaxPods. Pods that exist are used anyway.
	MaxPods int
	// EagerPods is how many of them a mere queue adds, as in Porch. GrowAt is that queue's length or, for pods
	// that run any number at once, the calls in the least busy one. For both, zero means 1.
	EagerPods int
	GrowAt    int
	// MaxQueue bounds the calls that wait. Zero means no bound but the callers' own.
	MaxQueue int
	// SendAhead is for a distant caller. It sends the pod of a quick function
	// its next calls while it runs this one, so that it does not wait for the link.
	SendAhead bool
	// Disposable has the pods deleted when the Pool is closed. Nobody else may know their Spec.
	Disposable bool
	// SkipsAdded is for a caller that wants pods which last.
	SkipsAdded bool
	// SinglePod is for an image whose tag may move and whose digest is not known: a second pod might run other code.
	SinglePod bool
}

// DefaultMaxPods is modest: with their default requests, so many pods ask for 0.4 CPU and 1 GiB.
const DefaultMaxPods = 16

func (p Policy) maxPods() int {
	if p.SinglePod {
		return 1
	}
	return cmp.Or(p.MaxPods, DefaultMaxPods)
}

func (p Policy) eagerPods() int { return min(max(p.EagerPods, 1), p.maxPods()) }

// A Group is the pods of one Spec that run one digest. It is safe for concurrent use.
type Group struct {
	pool *Pool
	// image names the function in messages.
	image string
	log   klog.Logger
	// One of spec and replicas is set.
	spec     *podspec.Spec
	replicas *Replicas

	mu     sync.Mutex
	ledger ledger
	// starts counts those that were begun, and vanished those in a row whose pod went away.
	starts   int
	vanished int
	// onCreated is Prestart's callback, until a start takes it over.
	onCreated func()
	// reminder is set while a later decision is due.
	reminder *time.Timer
	// wantedAt is when a caller last asked the Pool for this Group.
	wantedAt time.Time
}

// A grant is the answer to a waiter.
type grant struct {
	assignment
	err error
}

// update changes the ledger, and then does what follows from it.
func (g *Group) update(change func(l *ledger)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change(&g.ledger)
	if g.pool.life.Err() == nil {
		g.carryOut(decide(&g.ledger, time.Now()))
	}
}

// carryOut needs the mutex. What takes time is done in the background, and ends in an update.
func (g *Group) carryOut(d decision) {
	l := &g.ledger
	for _, r := range d.disconnect {
		l.remove(r)
		go r.conn.close()
	}
	for _, a := range d.assign {
		l.noteAssignment(a, time.Now())
		g.answer(a.waiter, grant{assignment: a})
	}
	for _, w := range d.satisfy {
		g.answer(w, grant{})
	}
	for _, w := range d.fail {
		l.failure.reported = l.failure.reported || w.result != nil
		g.answer(w, grant{err: l.failure.err})
	}
	if w := d.preempt; w != nil {
		w.giveWay()
		w.giveWay = nil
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
	if d.again && g.reminder == nil {
		g.reminder = time.AfterFunc(decidePeriod, func() { g.update(func(*ledger) { g.reminder = nil }) })
	}
	if !l.listing && g.onCreated != nil {
		g.onCreated()
		g.onCreated = nil
	}
}

func (g *Group) answer(w *waiter, answer grant) {
	g.ledger.removeWaiter(w)
	if w.result != nil {
		w.result <- answer
	}
}

func (g *Group) list() {
	begun := time.Now()
	pods, err := g.findPods(g.pool.life)
	g.update(func(l *ledger) {
		l.listing = false
		if err != nil {
			l.noteFailure(err, time.Now())
			return
		}
		l.noteListing(pods, begun)
		l.listedAt = time.Now()
	})
}

// begin starts a record's pod, which is created in the slot if it does not exist.
func (g *Group) begin(r *record, slot int) {
	l := &g.ledger
	r.state = starting
	s := &start{
		group:       g,
		pod:         r.pod,
		slot:        slot,
		isAdded:     r.isAdded,
		mayCreate:   !l.policy.SinglePod || l.callTime == 0,
		onCreated:   g.onCreated,
		isFirst:     g.starts == 0,
		mayPassOver: l.mayPassOver() && !r.isAdded, // a burst of starts makes a node slow, and no call depends on them
		nodeToAvoid: l.nodeToAvoid(time.Now()),
	}
	g.onCreated = nil
	g.starts++
	g.pool.background(func() {
		conn, err := s.run(g.pool.life)
		g.update(func(*ledger) {
			r.pod = s.pod
			g.noteStart(r, conn, err)
		})
	})
}

func (g *Group) noteStart(r *record, conn *connection, err error) {
	l := &g.ledger
	if err == nil {
		r.state = ready
		r.conn = conn
		r.readyAt = time.Now()
		r.capacity = podspec.Concurrency(conn.Pod)
		r.takesCallsAhead = r.capacity > 0 && !podspec.HasNetwork(conn.Pod)
		l.failure = startFailure{}
		g.vanished = 0
		return
	}
	if errors.Is(err, errUnreachable) && !l.attached {
		l.noteSilence(r.pod, time.Now())
		r.state = unreachable
		return
	}
	l.remove(r)
	l.listedAt = time.Time{}
	if errors.Is(err, errGone) && g.vanished < maxVanished {
		g.vanished++
		return
	}
	g.vanished = 0
	if l.attached && len(l.inState(listed)) > 0 { // another replica may do better
		return
	}
	if r.isAdded && len(l.inState(ready)) == 0 { // a first pod tries harder
		return
	}
	l.noteFailure(err, time.Now())
}

// wait adds a waiter to the Group's one queue, so no call is tied to a pod early.
func (g *Group) wait(ctx context.Context, w *waiter) (assignment, error) {
	w.result = make(chan grant, 1)
	g.update(func(l *ledger) {
		if limit := l.policy.MaxQueue; limit > 0 && !w.wasTurnedAway() && l.waitingCalls() >= limit {
			w.result <- grant{err: fmt.Errorf("%w: %d calls are waiting", ErrOverloaded, limit)}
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
			g.noticeQueue(w)
		case <-g.pool.life.Done():
			return assignment{}, errClosed
		case <-ctx.Done():
			g.withdraw(w)
			return assignment{}, context.Cause(ctx)
		}
	}
}

// noticeQueue tells of a call that waits behind this caller's own, where no pod can be added.
func (g *Group) noticeQueue(w *waiter) {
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

func (g *Group) withdraw(w *waiter) {
	g.update(func(l *ledger) {
		l.removeWaiter(w)
		select {
		case answer := <-w.result:
			if answer.pod != nil {
				l.noteRelease(answer.assignment)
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

// Connect is Prestart for pods that may prove to be the wrong ones. Once ctx ends, it no longer replaces a pod that goes.
func (g *Group) Connect(ctx context.Context) {
	go func() { _, _ = g.wait(ctx, &waiter{pods: 1, since: time.Now()}) }() // a call meets the same error
}

// Warm returns, by name, when n pods answer.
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

// greetReady returns the pods that answer, and drains the others.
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
			go r.conn.close() // it says goodbye over the network, which nobody need wait for
		}
	}
	g.ledger.pods = nil
}
