package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/wrapperpb"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// This file shares a quota, or the nodes, when a new pod does not fit. Room goes to the function whose calls wait
// longest, and idle pods give it up:
//
//   - A function's first pod may displace any idle pod of ours, or an added pod once its call has ended.
//   - An added pod may displace only the idle, added pods of this process's other functions.
//   - No pod is deleted unless that makes enough room.

const (
	// roomPeriod is the first pause between attempts to find room. The pauses then grow, so that a long wait makes few
	// requests.
	roomPeriod = 250 * time.Millisecond
	// maxRoomPause limits the pauses for a first pod, which calls depend on.
	maxRoomPause = 15 * time.Second
	// quotaLag is how long a quota may go on counting a pod that has gone.
	quotaLag = time.Second
	// minIdle is how long a pod must have had no call to count as idle.
	minIdle = time.Second
	// maxProbes limits the pods that are asked at one time whether they are idle.
	maxProbes = 16
	// irreplaceableAnnotation marks a pod of Policy.SinglePod, whose caller would fail without it.
	irreplaceableAnnotation = "fnrunner.dev/irreplaceable"
)

var (
	errNoRoom    = errors.New("deleting fnrunner's pods would not make room")
	errNotNeeded = errors.New("the pod has no room, and no call needs it now")
)

// A roomSearch looks for room for the pod of one start.
type roomSearch struct {
	group   *Group
	isAdded bool
	// pause is the next pause between attempts.
	pause time.Duration
	// freeingAt is when pods that free enough room were last seen to be on their way out.
	freeingAt time.Time
	// occupants counts our pods in the namespace, as of the last listing.
	occupants int
}

func (s *podStart) newRoomSearch() *roomSearch {
	s.lackedRoom = true
	search := &roomSearch{group: s.group, isAdded: s.isAdded, pause: roomPeriod}
	if s.isAdded { // No call depends on it, so it need not try as often.
		search.pause *= 8
	}
	return search
}

// awaitQuota retries a creation that a quota has refused, for as long as room can be made.
func (s *podStart) awaitQuota(ctx context.Context, wanted *corev1.Pod, refusal error) (*corev1.Pod, bool, error) {
	p := s.group.pool
	search := s.newRoomSearch()
	begun := time.Now()
	hopeless := 0
	for {
		// Look for the pod first: the API server checks the quota before it checks whether the name is taken.
		if pod, err := p.get(ctx, wanted.Name); !apierrors.IsNotFound(err) {
			return pod, false, err
		}
		wasAwaited := s.group.isAwaited()
		err := search.makeRoom(ctx, quotaShortage(wanted, refusal))
		// The quota may still count a pod that has just gone, so give up only after several attempts in a row.
		if !errors.Is(err, errNoRoom) {
			hopeless = 0
		} else if hopeless++; hopeless < 3 {
			err = nil
		}
		if errors.Is(err, errNoRoom) || errors.Is(err, errNotInTime) {
			if s.isAdded || !wasAwaited {
				return nil, false, errNotNeeded
			}
			err = search.explain(refusal)
		}
		if err != nil {
			return nil, false, err
		}
		if time.Since(begun) > 2*quotaLag {
			s.report(wanted.Name, podstate.Scheduling, "the namespace's quota is full, so it waits for another pod to end")
		}
		pod, err := p.submit(ctx, s.group.spec, wanted, false)
		if apierrors.IsAlreadyExists(err) {
			return nil, false, errGone
		}
		if !kube.IsQuotaExceeded(err) {
			return pod, err == nil, err
		}
		refusal = err
	}
}

func (r *roomSearch) explain(refusal error) error {
	if problem.ReasonOf(refusal) != problem.PodCountQuota {
		return refusal
	}
	return fmt.Errorf("the namespace's quota allows no more pods, and %d of those that it has are fnrunner's: %w",
		r.occupants, refusal)
}

// awaitNode makes room for a pod that the scheduler cannot place, until ctx ends or the pod is no longer needed. It goes
// on even if no room can be made, since an autoscaler may add a node.
func (r *roomSearch) awaitNode(ctx context.Context, short shortage) error {
	for {
		if err := r.makeRoom(ctx, short); err != nil && !errors.Is(err, errNoRoom) {
			return err
		}
	}
}

// makeRoom deletes pods if it may, and pauses until the next attempt is due.
func (r *roomSearch) makeRoom(ctx context.Context, short shortage) error {
	defer func() { r.pause += r.pause / 2 }()
	if !r.isAdded {
		err := r.displaceForFirstPod(ctx, short)
		return cmp.Or(sleep(ctx, min(r.pause, maxRoomPause)), err)
	}
	// This loop makes no request until it finds pods to displace.
	for waited := time.Duration(0); waited < r.pause; waited += roomPeriod {
		if !r.group.noteLackOfRoom() {
			return errNotNeeded
		}
		if time.Since(r.freeingAt) > 5*quotaLag {
			if victims := r.group.claimIdlePods(short); len(victims) > 0 {
				r.displace(victims)
				waited = 0
			}
		}
		if err := sleep(ctx, roomPeriod); err != nil {
			return err
		}
	}
	return nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// displace retires pods, and keeps this process from sending them further calls.
func (r *roomSearch) displace(victims []*corev1.Pod) {
	p := r.group.pool
	for _, pod := range victims {
		if pod.DeletionTimestamp != nil {
			continue
		}
		r.group.log.V(4).Info("Displacing a pod, to make room", "pod", pod.Name)
		p.discard(pod)
		for _, g := range p.allGroups() {
			g.update(func(l *ledger) { l.forget(pod) })
		}
	}
	r.freeingAt = time.Now()
	r.pause = roomPeriod
}

// displaceForFirstPod deletes the pods whose loss costs least, if they free enough room. It deletes none and returns
// nil if some must end their calls first.
func (r *roomSearch) displaceForFirstPod(ctx context.Context, short shortage) error {
	p := r.group.pool
	if len(short.missing) == 0 {
		return errNoRoom
	}
	pods, err := p.list(ctx, podspec.HashLabel)
	if err != nil {
		return errNoRoom // Ignore the list error: the caller reports the lack of room.
	}
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !podspec.IsOurs(pod) })
	r.occupants = len(pods)
	var leaving, useless, serving []*corev1.Pod
	for _, pod := range pods {
		stage := podstate.Diagnose(pod).Stage
		switch {
		case pod.Name == short.pod.Name:
		case stage == podstate.Terminating:
			leaving = append(leaving, pod)
		case stage > podstate.Ready || (stage < podstate.Ready && podspec.IsAdded(pod)):
			useless = append(useless, pod)
		case r.group.mayDisplace(pod):
			serving = append(serving, pod)
		}
	}
	if short.choose(leaving) != nil {
		r.freeingAt = time.Now()
		return nil
	}
	if time.Since(r.freeingAt) < quotaLag {
		return nil
	}
	victims := short.choose(slices.Concat(leaving, useless))
	if victims == nil {
		if short.choose(slices.Concat(leaving, useless, serving)) == nil {
			return errNoRoom
		}
		victims = short.choose(slices.Concat(leaving, useless, p.idleOrAdded(ctx, serving)))
	}
	if victims != nil {
		r.displace(victims)
	}
	return nil
}

// mayDisplace reports whether the Group's first pod may replace a pod once that is idle. The pods of this process's other
// functions are displaced only for a call, and not for a pod that is started ahead of its calls.
func (g *Group) mayDisplace(pod *corev1.Pod) bool {
	if pod.Annotations[irreplaceableAnnotation] != "" {
		return false
	}
	isOwn := slices.ContainsFunc(g.pool.allGroups(), func(other *Group) bool {
		return other.spec != nil && other.spec.Hash == pod.Labels[podspec.HashLabel]
	})
	g.mu.Lock()
	defer g.mu.Unlock()
	return !isOwn || g.ledger.waitingCalls() > 0
}

// idleOrAdded returns the pods that a first pod may displace now, in this order: idle added pods, other idle pods, and
// busy added pods. Among equals, the one that has been idle longest comes first.
func (p *Pool) idleOrAdded(ctx context.Context, pods []*corev1.Pod) []*corev1.Pod {
	type candidate struct {
		pod  *corev1.Pod
		idle time.Duration
	}
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	candidates := make([]candidate, len(pods))
	var probes sync.WaitGroup
	for i, pod := range pods {
		candidates[i].pod = pod
		if i < maxProbes {
			probes.Go(func() { candidates[i].idle = p.idleTime(ctx, pod) })
		}
	}
	probes.Wait()
	cost := func(c candidate) int {
		switch {
		case c.idle < minIdle:
			return 2
		case podspec.IsAdded(c.pod):
			return 0
		}
		return 1
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Or(cost(a)-cost(b), cmp.Compare(b.idle, a.idle)) })
	var allowed []*corev1.Pod
	for _, c := range candidates {
		if c.idle >= minIdle || podspec.IsAdded(c.pod) {
			allowed = append(allowed, c.pod)
		}
	}
	return allowed
}

// idleTime asks a pod's wrapper how long it has had no call. It returns 0 if the pod is busy or does not answer.
func (p *Pool) idleTime(ctx context.Context, pod *corev1.Pod) time.Duration {
	route := p.options.Router.Route(pod, nil)
	if route == nil {
		return 0
	}
	defer route.Close()
	ctx, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	conn, err := dial.Open(ctx, route, dial.Target{PodUID: string(pod.UID), Token: podspec.Token(pod)})
	if err != nil {
		return 0
	}
	defer conn.Close()
	status, err := conn.Status(ctx, new(wrapperpb.StatusRequest))
	if err != nil || status.GetCallsActive() > 0 || status.RetiresInMs == nil {
		return 0
	}
	return podspec.TTL(pod) - time.Duration(status.GetRetiresInMs())*time.Millisecond
}

// isAwaited reports whether any caller is waiting for the Group, and not just a Prestart.
func (g *Group) isAwaited() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.ContainsFunc(g.ledger.waiters, func(w *waiter) bool { return w.result != nil })
}

// noteLackOfRoom records that an added pod is waiting for room, and reports whether the Group still needs that pod.
// A Group that has lost all its pods does not: it needs a first pod, which may displace more.
func (g *Group) noteLackOfRoom() (isNeeded bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	l := &g.ledger
	l.lackedRoomAt = time.Now()
	return len(l.inState(ready)) > 0 && time.Since(l.queuedAt) < 2*l.expectedStartTime()
}

// claimIdlePods returns added pods of this process's other Groups that free enough room, and takes them out of use. It
// returns none unless the Group's calls have waited longer than a start takes, and longest of all Groups that lack room.
func (g *Group) claimIdlePods(short shortage) []*corev1.Pod {
	p := g.pool
	p.claiming.Lock()
	defer p.claiming.Unlock()
	now := time.Now()
	g.mu.Lock()
	waited := g.ledger.longestWait(now)
	startTime := g.ledger.expectedStartTime()
	g.mu.Unlock()
	if waited < startTime {
		return nil
	}
	var idle []*corev1.Pod
	for _, other := range p.allGroups() {
		other.mu.Lock()
		l := &other.ledger
		comesFirst := now.Sub(l.lackedRoomAt) < 2*roomPeriod && l.longestWait(now) > waited
		for _, r := range slices.Backward(l.inState(ready)) {
			if other != g && !l.attached && r.wasAdded() && r.calls == 0 && now.Sub(r.busySince) >= minIdle {
				idle = append(idle, r.pod)
			}
		}
		other.mu.Unlock()
		if comesFirst {
			return nil
		}
	}
	victims := short.choose(idle)
	for _, other := range p.allGroups() {
		for _, pod := range victims {
			other.update(func(l *ledger) { l.forget(pod) })
		}
	}
	return victims
}
