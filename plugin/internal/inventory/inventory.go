// Package inventory finds a cluster's evaluator pods, whoever created them, and asks their wrappers for their status.
//
// It resolves the arguments of list, inspect, logs and delete: a pod's name, a workload's KIND/NAME, or an image.
// It changes nothing in the cluster.
package inventory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/wrapperpb"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/workload"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// An Inventory reads the evaluators of one cluster.
type Inventory struct {
	Client *kube.Client
	Router pool.Router
}

// A Scope selects pods by namespace and labels.
type Scope struct {
	// Namespace is "" for all namespaces.
	Namespace string
	Selector  string
}

// List returns the pods that are labelled as evaluators, sorted.
func (i Inventory) List(ctx context.Context, scope Scope) ([]*corev1.Pod, error) {
	var pods []*corev1.Pod
	// List once for each label, because a label selector has no "or".
	for _, label := range []string{templating.EvaluatorLabel + "=true", templating.PorchLabel, podspec.HashLabel} {
		found, err := i.Client.ListPods(ctx, scope.Namespace, strings.TrimSuffix(label+","+scope.Selector, ","))
		if err != nil {
			return nil, err
		}
		pods = append(pods, slices.DeleteFunc(found, func(pod *corev1.Pod) bool { return !podspec.IsEvaluator(pod) })...)
	}
	order := func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	}
	slices.SortStableFunc(pods, order)
	return slices.CompactFunc(pods, func(a, b *corev1.Pod) bool { return order(a, b) == 0 }), nil
}

// Refusals returns the workloads whose evaluators are not admitted.
func (i Inventory) Refusals(ctx context.Context, scope Scope) ([]workload.Refusal, error) {
	selector, err := labels.Parse(scope.Selector)
	if err != nil {
		return nil, err
	}
	refusals, err := workload.Client{Client: i.Client}.Refusals(ctx, scope.Namespace)
	isOther := func(r workload.Refusal) bool { return !selector.Matches(labels.Set(r.Template.Labels)) }
	return slices.DeleteFunc(refusals, isOther), err
}

// A Finding is what an argument names.
type Finding struct {
	Pods []*corev1.Pod
	// Workload is set if the name is a workload's or a Service's, and Refusal if its new pods are refused.
	Workload string
	Refusal  *workload.Refusal
}

// Find returns the pod or the workload's pods that target names, evaluators or not.
// If it names neither, Find returns the evaluators of that image, which may be none.
func (i Inventory) Find(ctx context.Context, target string, scope Scope) (Finding, error) {
	name, ok := workload.ParseName(target)
	if !ok || name.Kind == workload.Pod {
		pods, err := i.findPods(ctx, name.Name, target, scope)
		return Finding{Pods: pods}, err
	}
	if scope.Namespace == "" || scope.Selector != "" {
		return Finding{}, fmt.Errorf("%s names one object, so it cannot be used with -A or -l", name)
	}
	client := workload.Client{Client: i.Client}
	w, err := client.Get(ctx, scope.Namespace, name)
	if err != nil {
		return Finding{}, err
	}
	found := Finding{Workload: w.String()}
	if refusal, ok := client.Refusal(ctx, w); ok {
		found.Refusal = &refusal
	}
	found.Pods, err = client.PodsOf(ctx, w)
	return found, err
}

func (i Inventory) findPods(ctx context.Context, name, image string, scope Scope) ([]*corev1.Pod, error) {
	if name != "" && scope.Namespace != "" && scope.Selector == "" {
		pod, err := i.Client.GetPod(ctx, scope.Namespace, name)
		if !apierrors.IsNotFound(err) {
			return []*corev1.Pod{pod}, err
		}
	}
	pods, err := i.List(ctx, scope)
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		return pod.Name != name && !isImage(podspec.Image(pod), image) && !isImage(podspec.WrittenImage(pod), image)
	}), err
}

// isImage reports whether a pod's image matches a name. A prefix, tag or digest that the name leaves out matches any.
func isImage(podImage, name string) bool {
	repository, tag, digest := image.Split(name)
	podRepository, podTag, podDigest := image.Split(podImage)
	isShortName := !strings.Contains(repository, "/") && strings.HasSuffix(podRepository, "/"+repository)
	isShortName = isShortName || podRepository == "docker.io/"+repository
	return (repository == podRepository || isShortName) &&
		(tag == "" || tag == cmp.Or(podTag, "latest")) &&
		(digest == "" || digest == podDigest)
}

// Probe asks a pod's wrapper for its status, which is nil for Porch's wrapper. It does not count as a call.
func (i Inventory) Probe(ctx context.Context, pod *corev1.Pod) (*wrapperpb.StatusResponse, error) {
	if stage := podstate.Diagnose(pod).Stage; stage < podstate.Pulling || stage > podstate.Ready {
		return nil, fmt.Errorf("the pod is %s", strings.ToLower(stage.String()))
	}
	if len(templating.Check(pod)) > 0 {
		return nil, errors.New("the pod does not meet the contract")
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	route := i.Router.Route(pod, nil)
	defer route.Close()
	conn, err := dial.Connect(ctx, route, dial.Target{PodUID: string(pod.UID)})
	if err != nil {
		return nil, kube.Explain(err)
	}
	defer conn.Close()
	return conn.Greet(ctx)
}

// Services returns the names of the Services that select a pod.
func (i Inventory) Services(ctx context.Context, pod *corev1.Pod) ([]string, error) {
	list, err := kube.Request(ctx, func(ctx context.Context) (*corev1.ServiceList, error) {
		return i.Client.Services(pod.Namespace).List(ctx, metav1.ListOptions{})
	})
	if err != nil {
		return nil, err
	}
	var names []string
	for _, service := range list.Items {
		selector := service.Spec.Selector
		if len(selector) > 0 && labels.SelectorFromSet(selector).Matches(labels.Set(pod.Labels)) {
			names = append(names, service.Name)
		}
	}
	return names, nil
}

// AwaitDeletion waits until the pods are gone. A pod first finishes its call, so the limit is above a call's default timeout.
func (i Inventory) AwaitDeletion(ctx context.Context, pods []*corev1.Pod) error {
	ctx, cancel := context.WithTimeout(ctx, evaluator.DefaultTimeout+time.Minute)
	defer cancel()
	for _, pod := range pods {
		err := wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(ctx context.Context) (bool, error) {
			now, err := i.Client.Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
			if apierrors.IsNotFound(err) {
				return true, nil
			}
			return err == nil && now.UID != pod.UID, err
		})
		if err != nil {
			return fmt.Errorf("pod %s is still there: %w", pod.Name, kube.Explain(err))
		}
	}
	return nil
}
