package pool

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
)

const (
	// brokenPodLife is how long a broken pod is kept, so that a process that waits for it can read the cause.
	brokenPodLife = 10 * time.Second
	// maxDeletionsAtOnce limits the concurrent requests of deleteFinishedPods.
	maxDeletionsAtOnce = 8
	// unusedGroupLife is how long a Group with no pods is remembered.
	unusedGroupLife = time.Minute
)

// Sweep deletes the namespace's pods that will never serve again, and forgets the pods and Groups that have gone. A
// long-lived Pool should call it regularly. If the listing fails, it changes nothing.
func (p *Pool) Sweep(ctx context.Context) error {
	begun := time.Now()
	pods, err := p.list(ctx, podspec.HashLabel)
	if err != nil {
		return err
	}
	byHash := map[string][]*corev1.Pod{}
	for _, pod := range pods {
		if p.shouldDelete(pod) {
			p.discard(pod)
			continue
		}
		hash := pod.Labels[podspec.HashLabel]
		byHash[hash] = append(byHash[hash], pod)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, g := range p.groups {
		if g.replicas != nil {
			continue
		}
		hash := g.spec.Hash
		sortByPreference(byHash[hash])
		g.update(func(l *ledger) {
			l.noteListing(byHash[hash], begun)
			l.listedAt = time.Time{} // The deleted pods may still hold their names, so list before creating one.
		})
		if g.isUnused() {
			delete(p.groups, key)
		}
	}
	return nil
}

// deleteFinishedPods deletes the namespace's pods that have retired, whatever function they ran. The garbage collector
// then deletes their Services, which they own. It ignores errors, since the next command that creates a pod tries again.
func (p *Pool) deleteFinishedPods() {
	pods, _ := p.list(p.life, podspec.HashLabel)
	var deletions errgroup.Group
	deletions.SetLimit(maxDeletionsAtOnce)
	for _, pod := range pods {
		if podspec.IsOurs(pod) && podstate.Diagnose(pod).Stage == podstate.Finished {
			p.log.V(4).Info("Deleting a finished pod", "pod", pod.Name)
			deletions.Go(func() error { return Retire(p.life, p.options.Client, pod) })
		}
	}
	_ = deletions.Wait()
}

func (p *Pool) shouldDelete(pod *corev1.Pod) bool {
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
	return age > p.options.ReadyTimeout && IsAbandoned(pod, p.options.ReadyTimeout, time.Now())
}

func (g *Group) isUnused() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	l := &g.ledger
	active := len(l.inState(starting)) + len(l.inState(ready)) + len(l.inState(draining)) + len(l.waiters)
	return active == 0 && time.Since(g.lastUsed) > unusedGroupLife
}
