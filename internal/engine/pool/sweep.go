package pool

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podclient"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
)

const (
	// brokenPodLife is how long a broken pod is kept, so that a process that waits for it can read the cause.
	brokenPodLife = 10 * time.Second
	// maxDeletionsAtOnce limits the concurrent requests of deleteDeadPods.
	maxDeletionsAtOnce = 8
	// unusedGroupLife is how long a Group with no pods is remembered.
	unusedGroupLife = time.Minute
)

// Sweep deletes the namespace's pods that will never serve again, and forgets the pods and Groups that have gone. A
// long-lived Pool should call it regularly. If the listing fails, it changes nothing.
func (p *Pool) Sweep(ctx context.Context) error {
	begun := time.Now()
	byHash, err := p.deleteDeadPods(ctx)
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, g := range p.groups {
		if g.replicas != nil {
			continue
		}
		pods := byHash[g.spec.Hash]
		sortByPreference(pods)
		g.updateLocked(func(l *ledger) {
			l.noteListing(pods, begun)
			l.listedAt = time.Time{} // The deleted pods may still hold their names, so list before creating one.
		})
		isActive := g.ledger.count(starting, ready, draining) > 0 || len(g.ledger.waiters) > 0
		if !isActive && time.Since(g.lastUsed) > unusedGroupLife {
			delete(p.groups, key)
		}
	}
	return nil
}

// deleteDeadPods deletes the namespace's pods that will never serve again, whatever function they ran, and returns the
// others by their hash. The garbage collector then deletes their Services, which they own.
func (p *Pool) deleteDeadPods(ctx context.Context) (map[string][]*corev1.Pod, error) {
	pods, err := p.Pods.List(ctx, podspec.HashLabel)
	byHash := map[string][]*corev1.Pod{}
	var deletions errgroup.Group
	deletions.SetLimit(maxDeletionsAtOnce)
	for _, pod := range pods {
		if p.isDead(pod) {
			p.options.Log.V(4).Info("Deleting a pod that will never serve again", "pod", pod.Name)
			deletions.Go(func() error { return podclient.Retire(ctx, p.Pods.Kube, pod) })
			continue
		}
		hash := pod.Labels[podspec.HashLabel]
		byHash[hash] = append(byHash[hash], pod)
	}
	_ = deletions.Wait() // The next sweep tries again.
	return byHash, err
}

func (p *Pool) isDead(pod *corev1.Pod) bool {
	if !podspec.IsOurs(pod) {
		return false
	}
	age := time.Since(pod.CreationTimestamp.Time)
	switch podstate.Diagnose(pod).Stage {
	case podstate.Finished:
		return true
	case podstate.Broken:
		return age > brokenPodLife
	}
	// Keep a pod that this Pool may still be waiting for, even if its TTL is short.
	return age > p.options.ReadyTimeout && podclient.IsAbandoned(pod, p.options.ReadyTimeout, time.Now())
}
