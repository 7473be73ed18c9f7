package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cmp"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// ErrOverloaded means that a Function's queue is full.
var ErrOverloaded = errors.New("the function is overloaded")

var errClosed = errors.New("the pool is closed")

// maxVanished bounds how often in a row a start begins anew because its pod went away.
const maxVanished = 8

// Policy says how a Function's pods are used. It is no part of their identity.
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

// A Function is the pods of one Spec that run one digest. It is safe for concurrent use.
type Function struct {
	pool *Pool
	// image names the function in messages.
	image string
	// One of spec and replicas is set.
	spec     *podspec.Spec
	replicas *Replicas

	mu     sync.Mutex
	ledger ledger
	// starts counts those that were begun, and vanished those in a row whose pod went away.
	starts   int
	vanished int
	// turn is the Function's place in the order of creation, until its first start has a pod.
	turn *Turn
	// reminder is set while a later decision is due.
	reminder *time.Timer
	// wantedAt is when a caller last asked the Pool for this Function.
	wantedAt time.Time
}

// A grant is the answer to a waiter.
type grant struct {
	assignment
	err error
}

// update changes the ledger, and then does what follows from it.
func (f *Function) update(change func(l *ledger)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(&f.ledger)
	if f.pool.life.Err() == nil {
		f.carryOut(decide(&f.ledger, time.Now()))
	}
}

// carryOut needs the mutex. What takes time is done in the background, and ends in an update.
func (f *Function) carryOut(d decision) {
	l := &f.ledger
	for _, r := range d.disconnect {
		l.remove(r)
		go r.conn.close()
	}
	for _, a := range d.assign {
		l.noteAssignment(a, time.Now())
		f.answer(a.waiter, grant{assignment: a})
	}
	for _, w := range d.satisfy {
		f.answer(w, grant{})
	}
	for _, w := range d.fail {
		l.failure.reported = l.failure.reported || w.result != nil
		f.answer(w, grant{err: l.failure.err})
	}
	if w := d.preempt; w != nil {
		w.giveWay()
		w.giveWay = nil
	}
	if d.list {
		l.listing = true
		f.pool.background(f.list)
	}
	for _, r := range d.connect {
		f.begin(r, 0)
	}
	for _, slot := range d.create {
		r := &record{name: f.spec.Name(slot), isAdded: d.createsAdded}
		l.pods = append(l.pods, r)
		f.begin(r, slot)
	}
	if d.again && f.reminder == nil {
		f.reminder = time.AfterFunc(decidePeriod, func() { f.update(func(*ledger) { f.reminder = nil }) })
	}
	if !l.listing {
		f.turn.End()
		f.turn = nil
	}
}

func (f *Function) answer(w *waiter, g grant) {
	f.ledger.removeWaiter(w)
	if w.result != nil {
		w.result <- g
	}
}

func (f *Function) list() {
	begun := time.Now()
	pods, err := f.findPods(f.pool.life)
	f.update(func(l *ledger) {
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
func (f *Function) begin(r *record, slot int) {
	l := &f.ledger
	r.state = starting
	s := &start{
		function:    f,
		pod:         r.pod,
		slot:        slot,
		isAdded:     r.isAdded,
		mayCreate:   !l.policy.SinglePod || l.callTime == 0,
		turn:        f.turn,
		isFirst:     f.starts == 0,
		mayPassOver: l.mayPassOver() && !r.isAdded, // a burst of starts makes a node slow, and no call depends on them
		nodeToAvoid: l.nodeToAvoid(time.Now()),
	}
	f.turn = nil
	f.starts++
	f.pool.background(func() {
		conn, err := s.run(f.pool.life)
		f.update(func(*ledger) {
			r.pod = s.pod
			f.noteStart(r, conn, err)
		})
	})
}

func (f *Function) noteStart(r *record, conn *connection, err error) {
	l := &f.ledger
	if err == nil {
		r.state = ready
		r.conn = conn
		r.readyAt = time.Now()
		r.capacity = podspec.Concurrency(conn.Pod)
		r.takesCallsAhead = r.capacity > 0 && !podspec.HasNetwork(conn.Pod)
		l.failure = startFailure{}
		f.vanished = 0
		return
	}
	if errors.Is(err, errUnreachable) && !l.attached {
		l.noteSilence(r.pod, time.Now())
		r.state = unreachable
		return
	}
	l.remove(r)
	l.listedAt = time.Time{}
	if errors.Is(err, errGone) && f.vanished < maxVanished {
		f.vanished++
		return
	}
	f.vanished = 0
	if l.attached && len(l.inState(listed)) > 0 { // another replica may do better
		return
	}
	if r.isAdded && len(l.inState(ready)) == 0 { // a first pod tries harder
		return
	}
	l.noteFailure(err, time.Now())
}

// wait adds a waiter to the Function's one queue, so no call is tied to a pod early.
func (f *Function) wait(ctx context.Context, w *waiter) (assignment, error) {
	w.result = make(chan grant, 1)
	f.update(func(l *ledger) {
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
		case g := <-w.result:
			return g.assignment, g.err
		case <-notice.C:
			f.noticeQueue(w)
		case <-f.pool.life.Done():
			return assignment{}, errClosed
		case <-ctx.Done():
			f.withdraw(w)
			return assignment{}, context.Cause(ctx)
		}
	}
}

// noticeQueue tells of a call that waits behind this caller's own, where no pod can be added.
func (f *Function) noticeQueue(w *waiter) {
	if event := f.busyEvent(""); w.pods == 0 && event.IsAtLimit {
		f.pool.options.Observe(event)
	}
}

func (f *Function) busyEvent(pod string) Event {
	f.mu.Lock()
	defer f.mu.Unlock()
	isAtLimit := len(f.ledger.inState(ready)) >= f.ledger.policy.maxPods()
	return Event{Kind: Busy, Image: f.image, Pod: pod, IsAtLimit: isAtLimit}
}

func (f *Function) withdraw(w *waiter) {
	f.update(func(l *ledger) {
		l.removeWaiter(w)
		select {
		case g := <-w.result:
			if g.pod != nil {
				l.noteRelease(g.assignment)
			}
		default:
		}
	})
}

// Prepare begins to start a pod, unless there is one. It does not wait. A new pod is created in its turn, which may be nil.
func (f *Function) Prepare(turn *Turn) {
	f.update(func(l *ledger) {
		if len(l.inState(ready)) > 0 || len(l.inState(starting)) > 0 || l.listing {
			turn.End()
			return
		}
		if l.backoff == 0 {
			l.failure = startFailure{}
		}
		f.turn = turn
		l.addWaiter(&waiter{pods: 1, since: time.Now()})
	})
}

// Connect is Prepare for pods that may prove to be the wrong ones. Once ctx ends, it no longer replaces a pod that goes.
func (f *Function) Connect(ctx context.Context) {
	go func() { _, _ = f.wait(ctx, &waiter{pods: 1, since: time.Now()}) }() // a call meets the same error
}

// Warm returns, by name, when n pods answer.
func (f *Function) Warm(ctx context.Context, n int) ([]*corev1.Pod, error) {
	for range maxMisses {
		if _, err := f.wait(ctx, &waiter{pods: n, since: time.Now()}); err != nil {
			return nil, err
		}
		if pods := f.greetReady(ctx); len(pods) >= n {
			slices.SortFunc(pods, func(a, b *corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
			return pods, nil
		}
	}
	return nil, errGone
}

// greetReady returns the pods that answer, and drains the others.
func (f *Function) greetReady(ctx context.Context) []*corev1.Pod {
	f.mu.Lock()
	records := f.ledger.inState(ready)
	f.mu.Unlock()

	var pods []*corev1.Pod
	for _, r := range records {
		if _, err := r.conn.Greet(ctx); err != nil {
			f.update(func(l *ledger) { l.drain(r) })
			continue
		}
		pods = append(pods, r.conn.Pod)
	}
	return pods
}

func (f *Function) disconnect() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, r := range f.ledger.pods {
		if r.conn != nil {
			go r.conn.close() // it says goodbye over the network, which nobody need wait for
		}
	}
	f.ledger.pods = nil
}
