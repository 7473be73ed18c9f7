package pool

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podclient"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// create creates the slot's pod, or adopts it if another process has just created it. It returns podclient.ErrGone if the Group
// should list its pods and try again.
func (s *podStart) create(ctx context.Context) (*corev1.Pod, error) {
	p := s.group.pool
	spec := s.group.spec
	id := s.group.identity()
	if !s.mayCreate {
		return nil, fmt.Errorf("the pod of %s was lost, and a new one might run other code, since the tag can move; "+
			"name the image by a version or a digest", spec.Image)
	}
	s.report(spec.Name(s.slot), podstate.Scheduling, "")
	options := podspec.PodOptions{Namespace: p.Pods.Namespace, Slot: s.slot, IsAdded: s.record.isAdded}
	wanted, err := p.Pods.FillIn(ctx, spec, id.NewPod(options))
	if err != nil {
		return nil, err
	}
	if read(s.group, func(l *ledger) bool { return l.policy.SinglePod }) {
		wanted.Annotations[irreplaceableAnnotation] = "true"
	}
	if s.nodeToAvoid != "" {
		podspec.AvoidNode(wanted, s.nodeToAvoid)
	}
	pod, created, err := s.createOrGet(ctx, wanted)
	if err != nil {
		return nil, err
	}
	s.group.log.V(4).Info("The pod exists", "pod", pod.Name, "createdHere", created, "added", s.record.isAdded)
	if created {
		p.options.Observe(Event{Kind: Created, Image: s.group.image, Pod: pod.Name})
		p.sweepAfterCreation.Do(func() {
			p.work.Go(func() { _, _ = p.deleteDeadPods(p.life) }) // If this fails, the next command tries again.
		})
	}
	if err := p.Pods.Accept(ctx, id, pod, created); err != nil {
		return nil, err
	}
	if created {
		s.group.update(func(l *ledger) { l.identity.Admitted = pod })
	}
	s.mustUpload = created && podspec.TakesUpload(pod)
	return pod, nil
}

// createOrGet creates a pod, or returns the one that has its name. If a quota is full, it waits for room.
func (s *podStart) createOrGet(ctx context.Context, wanted *corev1.Pod) (pod *corev1.Pod, created bool, err error) {
	client := s.group.pool.Pods
	search := s.newRoomSearch()
	for {
		pod, refusal := client.Create(ctx, s.group.spec, wanted)
		if !kube.IsQuotaExceeded(refusal) && !apierrors.IsAlreadyExists(refusal) {
			return pod, refusal == nil, refusal
		}
		// The API server checks the quota before it checks whether the name is taken.
		if pod, err := client.Get(ctx, wanted.Name); !apierrors.IsNotFound(err) {
			return pod, false, err
		}
		if apierrors.IsAlreadyExists(refusal) {
			return nil, false, podclient.ErrGone
		}
		if err := search.awaitQuota(ctx, wanted, refusal); err != nil {
			return nil, false, err
		}
	}
}
