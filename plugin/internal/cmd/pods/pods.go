// Package pods holds the commands that create, check, list, inspect and delete evaluator pods.
//
// An evaluator is any pod with the evaluator's label, whoever created it. An argument names pods by their name, by a
// workload's KIND/NAME or by an image, which package inventory resolves. A pod that fnrunner did not create is
// deleted only if the user names it, selects it by label or passes --all.
package pods

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubectl-fnrunner/fnrunner/internal/plaintext"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/inventory"
)

// Commands returns this package's commands.
func Commands(env *cli.Env) []*cobra.Command {
	return []*cobra.Command{
		newCreate(env), newList(env), newInspect(env), newLogs(env), newDelete(env), newPrune(env), newCheck(env),
	}
}

// scopeFlags are -A and -l, which select evaluator pods.
type scopeFlags struct {
	allNamespaces bool
	selector      string
}

func (f *scopeFlags) addScope(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&f.allNamespaces, "all-namespaces", "A", false, "Look in every namespace")
	cmd.Flags().StringVarP(&f.selector, "selector", "l", "", "Only the pods that match this label `SELECTOR`")
}

func (f *scopeFlags) Validate() error {
	_, err := labels.Parse(f.selector)
	return cli.FlagError("selector", err)
}

// A scope is a cluster, with the namespaces and labels that the flags select.
type scope struct {
	*cli.Cluster
	chosen inventory.Scope
}

func (f *scopeFlags) connect(env *cli.Env) (scope, error) {
	cluster, err := env.Connect()
	if err != nil {
		return scope{}, err
	}
	chosen := inventory.Scope{Namespace: cluster.Namespace, Selector: f.selector}
	if f.allNamespaces {
		chosen.Namespace = metav1.NamespaceAll
	}
	return scope{Cluster: cluster, chosen: chosen}, nil
}

// evaluators returns the pods that are labelled as evaluators, sorted.
func (s scope) evaluators(ctx context.Context) ([]*corev1.Pod, error) {
	return s.Inventory().List(ctx, s.chosen)
}

// find returns the pods that an argument names, evaluators or not, or else the evaluators of that image.
// It fails unless it finds pods, or a workload whose pods are refused.
func (s scope) find(ctx context.Context, target string) (inventory.Finding, error) {
	found, err := s.Inventory().Find(ctx, target, s.chosen)
	switch {
	case err != nil || len(found.Pods) > 0 || found.Refusal != nil:
		return found, err
	case found.Workload != "":
		return found, fmt.Errorf("%s has no pods; scale it up, or see `kubectl describe %[1]s -n %s`", found.Workload, s.Namespace)
	}
	err = fmt.Errorf("%q is neither a pod nor an evaluator's image%s; see `kubectl fnrunner list`", target, s.within())
	return found, notFoundError{error: err}
}

// findEvaluators is like find, but returns only evaluators. delete and logs must not touch other pods.
func (s scope) findEvaluators(ctx context.Context, target string) ([]*corev1.Pod, error) {
	found, err := s.find(ctx, target)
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

// within returns " in the namespace NAME" for a message, or "" under -A.
func (s scope) within() string {
	if s.chosen.Namespace == metav1.NamespaceAll {
		return ""
	}
	return " in the namespace " + s.Namespace
}

// appendNew appends the pods that are not in the list yet.
func appendNew(pods, more []*corev1.Pod) []*corev1.Pod {
	for _, pod := range more {
		if !slices.ContainsFunc(pods, func(other *corev1.Pod) bool { return other.UID == pod.UID }) {
			pods = append(pods, pod)
		}
	}
	return pods
}

// A notFoundError means that an argument matches no pod.
type notFoundError struct{ error }

// A plainWriter escapes control characters, so that text from a pod or a file cannot steer the terminal.
type plainWriter struct{ io.Writer }

func (w plainWriter) Write(text []byte) (int, error) {
	_, err := io.WriteString(w.Writer, plaintext.Escape(string(text)))
	return len(text), err
}
