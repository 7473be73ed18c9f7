package pool

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/wrapperpb"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podclient"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
)

// This file chooses and deletes the pods that make room; room.go says when.

// displace deletes the pods whose loss costs least, if they free enough room. If that needs pods that may not be
// displaced yet, it deletes none, and the caller tries again. It returns false if no room can ever be made.
func (r *roomSearch) displace(ctx context.Context, short podclient.Shortage, c claim) bool {
	p := r.group.pool
	if !short.IsKnown() {
		return false
	}
	if c == furtherPodClaim && time.Since(r.freedAt) < 5*quotaLag { // The pods that it displaced are still ending.
		return true
	}
	p.displacing <- struct{}{}
	defer func() { <-p.displacing }()
	pods, _ := p.Pods.List(ctx, podspec.HashLabel) // Ignore the list error: the caller reports the lack of room.
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !podspec.IsOurs(pod) })
	o := r.group.sortOccupants(pods, short, c)
	r.ourPods = len(pods)
	r.canAdopt = c == firstPodClaim && o.hasAdoptable
	if r.canAdopt {
		return true
	}
	if short.Choose(o.leaving) != nil {
		r.freedAt = time.Now()
	}
	if time.Since(r.freedAt) < quotaLag {
		return true
	}
	victims := short.Choose(slices.Concat(o.leaving, o.useless))
	if victims == nil && short.Choose(slices.Concat(o.leaving, o.useless, o.serving)) == nil {
		return false
	}
	if victims == nil {
		victims = short.Choose(slices.Concat(o.leaving, o.useless, p.cheapestFirst(ctx, o.serving, c)))
	}
	if victims == nil {
		return true
	}
	for _, pod := range slices.Concat(o.rivals, victims) {
		if pod.DeletionTimestamp == nil {
			r.group.log.V(4).Info("Displacing a pod, to make room", "pod", pod.Name)
			p.forget(pod)
			p.Pods.Discard(ctx, pod)
		}
	}
	r.freedAt = time.Now()
	r.pause = roomPeriod
	return true
}

// occupants are the pods of ours that a claim may displace.
type occupants struct {
	// leaving pods are being deleted, and useless ones serve no call. A serving pod may be busy.
	leaving, useless, serving []*corev1.Pod
	// rivals are added pods that wait for a node. They hold no room, but the scheduler would give them any that is made.
	rivals []*corev1.Pod
	// hasAdoptable is set if another process's pod of the Group has a node.
	hasAdoptable bool
}

func (g *Group) sortOccupants(pods []*corev1.Pod, short podclient.Shortage, c claim) (o occupants) {
	p := g.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	hasCalls := countCalls(g.ledger.waiters) > 0
	for _, pod := range pods {
		stage := podstate.Diagnose(pod).Stage
		isAdded := podspec.IsAdded(pod)
		owner := p.groupOf(pod.Labels[podspec.HashLabel])
		switch {
		case owner == g && owner.ledger.isUsable(pod):
			isInUse := slices.ContainsFunc(owner.ledger.inState(starting, unreachable), func(known *record) bool {
				return known.name == pod.Name
			})
			o.hasAdoptable = o.hasAdoptable || (pod.Spec.NodeName != "" && !isInUse)
		case c == furtherPodClaim:
			if isAdded && stage == podstate.Ready {
				o.serving = append(o.serving, pod)
			}
		case stage == podstate.Terminating:
			o.leaving = append(o.leaving, pod)
		case stage == podstate.Scheduling && isAdded && short.IsOnNode:
			o.rivals = append(o.rivals, pod)
		case stage > podstate.Ready || (stage < podstate.Ready && isAdded):
			o.useless = append(o.useless, pod)
		case pod.Annotations[irreplaceableAnnotation] != "":
		case owner != nil && owner != g && !hasCalls: // The caller of Warm wants each of its functions to have a pod.
		case owner != nil && owner.ledger.count(ready) == 0 && owner.ledger.count(starting) > 0 && !owner.ledger.isAwaited():
			o.useless = append(o.useless, pod) // This process is starting it ahead of its calls.
		default:
			o.serving = append(o.serving, pod)
		}
	}
	return o
}

// forget keeps this process from sending further calls to a pod, and from starting it again ahead of its calls.
func (p *Pool) forget(pod *corev1.Pod) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, g := range p.groups {
		g.updateLocked(func(l *ledger) { l.forget(pod) })
	}
}

// cheapestFirst returns the pods that a claim may displace now, in this order: idle added pods, other idle pods, and
// busy added pods. Among equals, the one that has been idle longest comes first.
func (p *Pool) cheapestFirst(ctx context.Context, pods []*corev1.Pod, c claim) []*corev1.Pod {
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	type candidate struct {
		pod     *corev1.Pod
		idleFor time.Duration
	}
	candidates := make([]candidate, len(pods))
	var probes sync.WaitGroup
	for i, pod := range pods {
		candidates[i].pod = pod
		if i < maxProbes {
			probes.Go(func() { candidates[i].idleFor = p.idleTime(ctx, pod) })
		}
	}
	probes.Wait()
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(b.idleFor, a.idleFor) })
	var idleAdded, idle, busyAdded []*corev1.Pod
	for _, candidate := range candidates {
		pod := candidate.pod
		isIdle := candidate.idleFor >= minIdle
		switch {
		case isIdle && podspec.IsAdded(pod):
			idleAdded = append(idleAdded, pod)
		case isIdle:
			idle = append(idle, pod)
		case podspec.IsAdded(pod) && c == firstPodClaim:
			busyAdded = append(busyAdded, pod)
		}
	}
	return slices.Concat(idleAdded, idle, busyAdded)
}

// idleTime asks a pod's wrapper how long it has had no call. It returns 0 if the pod is busy, does not answer, or
// is the one that calls of this process are waiting for.
func (p *Pool) idleTime(ctx context.Context, pod *corev1.Pod) time.Duration {
	p.mu.Lock()
	owner := p.groupOf(pod.Labels[podspec.HashLabel])
	isAwaited := owner != nil && owner.ledger.count(ready) == 0 && owner.ledger.isAwaited()
	p.mu.Unlock()
	if isAwaited {
		return 0
	}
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
