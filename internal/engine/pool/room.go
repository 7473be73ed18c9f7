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

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/wrapperpb"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podclient"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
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

var errNotNeeded = errors.New("the pod has no room, and no call needs it now")

// A roomSearch looks for room for the pod of one start.
type roomSearch struct {
	*podStart
	// pause is the next pause between attempts.
	pause time.Duration
	// freedAt is when pods that free enough room were last seen to be on their way out.
	freedAt time.Time
	// failures counts the attempts in a row that found no room to make.
	failures int
	// occupants counts our pods in the namespace, as of the last listing.
	occupants int
}

func (s *podStart) newRoomSearch() *roomSearch {
	if s.record.isAdded { // No call depends on it, so it need not try as often.
		return &roomSearch{podStart: s, pause: 8 * roomPeriod}
	}
	return &roomSearch{podStart: s, pause: roomPeriod}
}

// awaitQuota returns nil when a creation that a quota has refused should be tried again.
func (r *roomSearch) awaitQuota(ctx context.Context, wanted *corev1.Pod, refusal error) error {
	if r.pause > 2*quotaLag {
		r.report(wanted.Name, podstate.Scheduling, "the namespace's quota is full, so it waits for another pod to end")
	}
	err := r.makeRoom(ctx, podclient.QuotaShortage(wanted, refusal))
	// The quota may still count a pod that has just gone, so give up only after several attempts.
	if (err != nil || r.failures < 3) && !errors.Is(err, errNotInTime) {
		return err
	}
	if r.record.isAdded {
		return errNotNeeded
	}
	if problem.ReasonOf(refusal) != problem.PodCountQuota {
		return refusal
	}
	return fmt.Errorf("the namespace's quota allows no more pods, and %d of those that it has are fnrunner's: %w",
		r.occupants, refusal)
}

// awaitNode makes room for a pod that the scheduler cannot place, until ctx ends or the pod is no longer needed. It goes
// on even if no room can be made, since an autoscaler may add a node.
func (r *roomSearch) awaitNode(ctx context.Context, short podclient.Shortage) (err error) {
	for err == nil {
		err = r.makeRoom(ctx, short)
	}
	return err
}

// makeRoom deletes pods if it may, and pauses until the next attempt is due.
func (r *roomSearch) makeRoom(ctx context.Context, short podclient.Shortage) error {
	defer func() { r.pause += r.pause / 2 }()
	r.group.update(func(*ledger) { r.record.lacksRoom = true })
	if !r.record.isAdded {
		// A pod that is started ahead of its calls displaces none.
		if !read(r.group, (*ledger).isAwaited) {
			return errNotNeeded
		}
		r.failures++
		if r.displaceForFirstPod(ctx, short) {
			r.failures = 0
		}
		return sleep(ctx, min(r.pause, maxRoomPause))
	}
	// This loop makes no request until it finds pods to displace.
	for waited := time.Duration(0); waited < r.pause; waited += roomPeriod {
		victims, err := r.claimIdlePods(short)
		if err != nil {
			return err
		}
		if len(victims) > 0 {
			r.displace(ctx, victims)
			waited = 0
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

// claimIdlePods returns idle, added pods of this process's other Groups that free enough room for an added pod, and takes
// them out of use. It returns none unless the Group's calls wait longest, and longer than a start takes.
func (r *roomSearch) claimIdlePods(short podclient.Shortage) ([]*corev1.Pod, error) {
	g := r.group
	g.pool.mu.Lock()
	defer g.pool.mu.Unlock()
	l := &g.ledger
	l.now = time.Now()
	l.others = g.otherGroups()
	// Give way to a function that has no pod, since its first pod needs the same room.
	if l.count(ready) == 0 || l.others.wait == forever || l.now.Sub(l.queuedAt) > l.expectedStartTime() {
		return nil, errNotNeeded
	}
	if !l.waitsLongest() || l.expectedWait() < l.expectedStartTime() || l.now.Sub(r.freedAt) < 5*quotaLag {
		return nil, nil
	}
	var idle []*corev1.Pod
	for _, other := range g.pool.groups {
		for _, pod := range other.ledger.inState(ready) {
			if other != g && other.replicas == nil && pod.wasAdded() && pod.calls == 0 && l.now.Sub(pod.busySince) >= minIdle {
				idle = append(idle, pod.pod)
			}
		}
	}
	slices.SortFunc(idle, func(a, b *corev1.Pod) int { return strings.Compare(b.Name, a.Name) })
	victims := short.Choose(idle)
	g.pool.forget(victims)
	return victims, nil
}

// forget keeps this process from sending further calls to some pods. The caller holds the mutex.
func (p *Pool) forget(pods []*corev1.Pod) {
	for _, pod := range pods {
		for _, g := range p.groups {
			g.updateLocked(func(l *ledger) { l.forget(pod) })
		}
	}
}

func (r *roomSearch) displace(ctx context.Context, victims []*corev1.Pod) {
	for _, pod := range victims {
		if pod.DeletionTimestamp == nil {
			r.group.log.V(4).Info("Displacing a pod, to make room", "pod", pod.Name)
			r.group.pool.Pods.Discard(ctx, pod)
		}
	}
	r.freedAt = time.Now()
	r.pause = roomPeriod
}

// displaceForFirstPod deletes the pods whose loss costs least, if they free enough room. It deletes none if some must
// end their calls first. It returns false if no room can be made.
func (r *roomSearch) displaceForFirstPod(ctx context.Context, short podclient.Shortage) bool {
	p := r.group.pool
	if !short.IsKnown() {
		return false
	}
	pods, _ := p.Pods.List(ctx, podspec.HashLabel) // Ignore the list error: the caller reports the lack of room.
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !podspec.IsOurs(pod) })
	r.occupants = len(pods)
	// The pods of this process's other functions make way for a call, but not for Warm, whose caller wants them all.
	hasCalls := read(r.group, func(l *ledger) bool { return countCalls(l.waiters) > 0 })
	var rivals, leaving, useless, serving []*corev1.Pod
	for _, pod := range pods {
		stage := podstate.Diagnose(pod).Stage
		switch {
		case stage == podstate.Terminating:
			leaving = append(leaving, pod)
		case stage == podstate.Scheduling && podspec.IsAdded(pod) && short.IsOnNode:
			rivals = append(rivals, pod)
		case stage > podstate.Ready || (stage < podstate.Ready && podspec.IsAdded(pod)):
			useless = append(useless, pod)
		case pod.Annotations[irreplaceableAnnotation] == "" && (hasCalls || !p.hasGroup(pod.Labels[podspec.HashLabel])):
			serving = append(serving, pod)
		}
	}
	if short.Choose(leaving) != nil {
		r.freedAt = time.Now()
	}
	if time.Since(r.freedAt) < quotaLag {
		return true
	}
	victims := short.Choose(slices.Concat(leaving, useless))
	if victims == nil && short.Choose(slices.Concat(leaving, useless, serving)) == nil {
		return false
	}
	if victims == nil {
		victims = short.Choose(slices.Concat(leaving, useless, p.idleOrAdded(ctx, serving)))
	}
	if victims != nil {
		// Added pods that wait for a node go first, since the scheduler would give them the room.
		r.displace(ctx, slices.Concat(rivals, victims))
		p.mu.Lock()
		defer p.mu.Unlock()
		p.forget(victims)
	}
	return true
}

// idleOrAdded returns the pods that a first pod may displace now, in this order: idle added pods, other idle pods, and
// busy added pods. Among equals, the one that has been idle longest comes first.
func (p *Pool) idleOrAdded(ctx context.Context, pods []*corev1.Pod) []*corev1.Pod {
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	idleTimes := make(map[*corev1.Pod]*time.Duration)
	var probes sync.WaitGroup
	for i, pod := range pods {
		idle := new(time.Duration)
		idleTimes[pod] = idle
		if i < maxProbes {
			probes.Go(func() { *idle = p.idleTime(ctx, pod) })
		}
	}
	probes.Wait()
	slices.SortStableFunc(pods, func(a, b *corev1.Pod) int { return cmp.Compare(*idleTimes[b], *idleTimes[a]) })
	var idleAdded, idle, busyAdded []*corev1.Pod
	for _, pod := range pods {
		isIdle := *idleTimes[pod] >= minIdle
		switch {
		case isIdle && podspec.IsAdded(pod):
			idleAdded = append(idleAdded, pod)
		case isIdle:
			idle = append(idle, pod)
		case podspec.IsAdded(pod):
			busyAdded = append(busyAdded, pod)
		}
	}
	return slices.Concat(idleAdded, idle, busyAdded)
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
