package plugin

import (
	"context"
	"fmt"
	"slices"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/workload"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/inventory"
)

// scopeFlags choose among the evaluator pods.
type scopeFlags struct {
	allNamespaces bool
	selector      string
}

func (f *scopeFlags) add(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&f.allNamespaces, "all-namespaces", "A", false, "Look in every namespace")
	cmd.Flags().StringVarP(&f.selector, "selector", "l", "", "Only the pods that match this label `SELECTOR`")
}

func (c *cluster) inventory() inventory.Inventory {
	return inventory.Inventory{Client: c.core, Router: c.router}
}

func (c *cluster) scope(flags scopeFlags) (inventory.Scope, error) {
	scope := inventory.Scope{Namespace: c.namespace, Selector: flags.selector}
	if flags.allNamespaces {
		scope.Namespace = metav1.NamespaceAll
	}
	_, err := labels.Parse(flags.selector)
	return scope, flagError("selector", err)
}

// evaluators returns the pods that are labelled as evaluators, sorted.
func (c *cluster) evaluators(ctx context.Context, flags scopeFlags) ([]*corev1.Pod, error) {
	scope, err := c.scope(flags)
	if err != nil {
		return nil, err
	}
	return c.inventory().List(ctx, scope)
}

func (c *cluster) refusals(ctx context.Context, flags scopeFlags) ([]workload.Refusal, error) {
	scope, err := c.scope(flags)
	if err != nil {
		return nil, err
	}
	return c.inventory().Refusals(ctx, scope)
}

// find returns the pods of a name, evaluators or not; or else the evaluators of that image. It has pods or a refusal.
func (c *cluster) find(ctx context.Context, target string, flags scopeFlags) (inventory.Finding, error) {
	scope, err := c.scope(flags)
	if err != nil {
		return inventory.Finding{}, err
	}
	found, err := c.inventory().Find(ctx, target, scope)
	switch {
	case err != nil || len(found.Pods) > 0 || found.Refusal != nil:
		return found, err
	case found.Workload != "":
		return found, fmt.Errorf("%s has no pods; scale it up, or see `kubectl describe %[1]s`", found.Workload)
	}
	return found, fmt.Errorf("%q is neither a pod nor an evaluator's image%s; see `kubectl fnrunner list`", target, c.within(flags))
}

// findEvaluators is find for the commands that must leave other pods alone.
func (c *cluster) findEvaluators(ctx context.Context, target string, flags scopeFlags) ([]*corev1.Pod, error) {
	found, err := c.find(ctx, target, flags)
	if err != nil {
		return nil, err
	}
	if len(found.Pods) == 0 {
		return nil, found.Refusal
	}
	other := found.Pods[0].Name
	pods := slices.DeleteFunc(found.Pods, func(pod *corev1.Pod) bool { return !podspec.IsEvaluator(pod) })
	if len(pods) == 0 {
		return nil, fmt.Errorf("pod %s is not an evaluator, and is left alone; use kubectl for it", other)
	}
	return pods, nil
}

func (c *cluster) within(flags scopeFlags) string {
	if flags.allNamespaces {
		return ""
	}
	return " in the namespace " + c.namespace
}
