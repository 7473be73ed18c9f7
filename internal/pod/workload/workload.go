package workload

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// A Workload is an object that selects pods.
type Workload struct {
	metav1.ObjectMeta
	Kind Kind
	// Template is the pod that the workload creates. It is empty for a Service.
	Template corev1.Pod

	selector *metav1.LabelSelector
	// wanted is the number of pods that the workload should have, and created the number that its controller has
	// created.
	wanted  int32
	created int32
	// failure and isRolledOut are from a Deployment's status.
	failure     string
	isRolledOut bool
}

func (w Workload) String() string { return Name{Kind: w.Kind, Name: w.Name}.String() }

// A Client reads workloads.
type Client struct{ *kube.Client }

// Get reads a workload or a Service.
func (c Client) Get(ctx context.Context, namespace string, name Name) (Workload, error) {
	object, err := kube.RetryThroughOutage(ctx, c.Client, func(ctx context.Context) (runtime.Object, error) {
		switch name.Kind {
		case Deployment:
			return c.Apps.Deployments(namespace).Get(ctx, name.Name, metav1.GetOptions{})
		case StatefulSet:
			return c.Apps.StatefulSets(namespace).Get(ctx, name.Name, metav1.GetOptions{})
		case DaemonSet:
			return c.Apps.DaemonSets(namespace).Get(ctx, name.Name, metav1.GetOptions{})
		case Job:
			return c.Batch.Jobs(namespace).Get(ctx, name.Name, metav1.GetOptions{})
		}
		return c.Services(namespace).Get(ctx, name.Name, metav1.GetOptions{})
	})
	if err != nil {
		return Workload{}, err
	}
	return fromObject(object), nil
}

func (c Client) list(ctx context.Context, namespace string, kind Kind) ([]Workload, error) {
	list, err := kube.Request(ctx, func(ctx context.Context) (runtime.Object, error) {
		switch kind {
		case Deployment:
			return c.Apps.Deployments(namespace).List(ctx, metav1.ListOptions{})
		case StatefulSet:
			return c.Apps.StatefulSets(namespace).List(ctx, metav1.ListOptions{})
		case DaemonSet:
			return c.Apps.DaemonSets(namespace).List(ctx, metav1.ListOptions{})
		case cronJob:
			return c.Batch.CronJobs(namespace).List(ctx, metav1.ListOptions{})
		}
		return c.Batch.Jobs(namespace).List(ctx, metav1.ListOptions{})
	})
	if err != nil {
		return nil, err
	}
	var workloads []Workload
	err = meta.EachListItem(list, func(object runtime.Object) error {
		workloads = append(workloads, fromObject(object))
		return nil
	})
	return workloads, err
}

func fromObject(object runtime.Object) Workload {
	switch o := object.(type) {
	case *appsv1.Deployment:
		w := newWorkload(Deployment, o.ObjectMeta, o.Spec.Selector, o.Spec.Template)
		w.wanted = ptr.Deref(o.Spec.Replicas, 1)
		w.created = o.Status.UpdatedReplicas
		w.failure = replicaFailure(o)
		w.isRolledOut = isRolledOut(o)
		return w
	case *appsv1.StatefulSet:
		w := newWorkload(StatefulSet, o.ObjectMeta, o.Spec.Selector, o.Spec.Template)
		w.wanted = ptr.Deref(o.Spec.Replicas, 1)
		w.created = o.Status.Replicas
		return w
	case *appsv1.DaemonSet:
		w := newWorkload(DaemonSet, o.ObjectMeta, o.Spec.Selector, o.Spec.Template)
		w.wanted = max(o.Status.DesiredNumberScheduled, 1)
		w.created = o.Status.CurrentNumberScheduled
		return w
	case *batchv1.Job:
		w := newWorkload(Job, o.ObjectMeta, o.Spec.Selector, o.Spec.Template)
		w.wanted = 1
		w.created = o.Status.Active + o.Status.Succeeded + o.Status.Failed
		return w
	case *batchv1.CronJob:
		return newWorkload(cronJob, o.ObjectMeta, nil, o.Spec.JobTemplate.Spec.Template)
	case *corev1.Service:
		return newWorkload(Service, o.ObjectMeta, &metav1.LabelSelector{MatchLabels: o.Spec.Selector}, corev1.PodTemplateSpec{})
	}
	return Workload{}
}

func newWorkload(kind Kind, object metav1.ObjectMeta, selector *metav1.LabelSelector, pod corev1.PodTemplateSpec) Workload {
	return Workload{
		ObjectMeta: object,
		Kind:       kind,
		Template:   corev1.Pod{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec},
		selector:   selector,
	}
}

func replicaFailure(deployment *appsv1.Deployment) string {
	for _, condition := range deployment.Status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure && condition.Reason == failedCreate {
			return condition.Message
		}
	}
	return ""
}

// PodsOf returns the pods that a workload selects, sorted by name.
func (c Client) PodsOf(ctx context.Context, w Workload) ([]*corev1.Pod, error) {
	selector, err := metav1.LabelSelectorAsSelector(w.selector)
	if err != nil {
		return nil, err
	}
	if w.selector == nil || selector.Empty() {
		return nil, fmt.Errorf("%s has no selector, and so no pods; name a pod or a workload", w)
	}
	return c.ListPods(ctx, w.Namespace, selector.String())
}
