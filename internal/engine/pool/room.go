package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podclient"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// This file shares a quota, or the nodes, when a new pod does not fit. Idle pods give their room up:
//
//   - A function's first pod may displace any idle pod of ours, or an added pod once its call has ended.
//   - A further pod may displace only an added pod that is idle. Within a process, it must be for the function whose
//     calls wait longest.
//   - No pod is deleted unless that makes enough room, and none for a pod of its own function.

const (
	// roomPeriod is the first pause between attempts to find room. The pauses then grow, so that a long wait makes few
	// requests.
	roomPeriod = 250 * time.Millisecond
	// maxRoomPause is where the pauses stop growing for a pod that calls depend on.
	maxRoomPause = 10 * time.Second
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

// A claim says how strong a pod's need for room is.
type claim int

const (
	// noClaim ends the start.
	noClaim claim = iota
	// weakClaim waits for room, and displaces no pod.
	weakClaim
	// furtherPodClaim displaces added pods that are idle.
	furtherPodClaim
	// firstPodClaim displaces any idle pod, and any added pod.
	firstPodClaim
)

// claimOf returns the claim of a starting pod.
func (l *ledger) claimOf(r *record) claim {
	switch {
	case !r.isAdded && !l.isAwaited(): // It is only started ahead of its calls.
		return noClaim
	case !r.isAdded && l.count(ready) == 0 && slices.Index(l.inState(starting), r) == 0:
		return firstPodClaim
	case !r.isAdded:
		return furtherPodClaim
	case l.count(ready) == 0 || l.mustLeaveRoom():
		return noClaim
	case l.now.Sub(l.queuedAt) > l.expectedStartTime():
		return noClaim
	case l.waitsLongest() && l.expectedWait() >= l.expectedStartTime():
		return furtherPodClaim
	}
	return weakClaim
}

// mustLeaveRoom reports whether another function needs any room that comes free. It may be another process's, which has
// just displaced one of the Group's pods, and will create its own at its next attempt.
func (l *ledger) mustLeaveRoom() bool {
	return l.others.wait == forever || l.now.Sub(l.displacedAt) < maxRoomPause
}

// A roomSearch looks for room for the pod of one start.
type roomSearch struct {
	*podStart
	// pause is the next pause between attempts.
	pause time.Duration
	// freedAt is when pods that free enough room were last seen to be on their way out.
	freedAt time.Time
	// failures counts the attempts in a row that found no room to make.
	failures int
	// ourPods counts our pods in the namespace, as of the last listing.
	ourPods int
	// canAdopt is set if a first pod needs no room after all, since another process has started one for its function.
	canAdopt bool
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
		r.ourPods, refusal)
}

// awaitNode makes room for a pod that the scheduler cannot place, until ctx ends or the pod is no longer needed. It goes
// on even if no room can be made, since an autoscaler may add a node.
func (r *roomSearch) awaitNode(ctx context.Context, short podclient.Shortage) (err error) {
	for err == nil {
		err = r.makeRoom(ctx, short)
	}
	return err
}

// claim notes that the pod lacks room, and returns its current claim.
func (r *roomSearch) claim() (c claim) {
	r.group.update(func(l *ledger) {
		r.record.lacksRoom = true
		l.others = r.group.otherGroups()
		c = l.claimOf(r.record)
	})
	return c
}

// makeRoom deletes pods if it may, and pauses until the next attempt is due.
func (r *roomSearch) makeRoom(ctx context.Context, short podclient.Shortage) error {
	if c := r.claim(); c > weakClaim {
		r.failures++
		if r.displace(ctx, short, c) || r.record.isAdded {
			r.failures = 0
		}
	}
	if r.canAdopt {
		return podclient.ErrGone
	}
	for waited := time.Duration(0); waited < r.pause; waited += roomPeriod {
		if err := sleep(ctx, roomPeriod); err != nil {
			return err
		}
		c := r.claim()
		if c == noClaim {
			return errNotNeeded
		}
		hasVictim := c == furtherPodClaim && read(r.group, func(l *ledger) bool { return l.others.hasIdlePod })
		if hasVictim && waited >= minIdle {
			return nil
		}
	}
	if r.record.isAdded {
		r.pause *= 2
	} else {
		r.pause = min(r.pause+r.pause/2, maxRoomPause)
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
