package pods

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/cli-runtime/pkg/printers"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/workload"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

type listOptions struct {
	scopeFlags
	print   cli.PrintFlags
	table   printers.PrintOptions
	sortBy  string
	watch   bool
	targets []string
	printer *listPrinter
}

func newList(env *cli.Env) *cobra.Command {
	o := new(listOptions)
	cmd := &cobra.Command{
		Use:        "list [POD|KIND/NAME|IMAGE...]",
		Aliases:    []string{"ls"},
		SuggestFor: []string{"get"},
		Short:      "List evaluator pods",
		Long:       "With -o, each pod also has .status.evaluator, with its state, calls, owner, isolation and wrapperVersion.",
		Example: `  kubectl fnrunner list -A -o wide
  kubectl fnrunner list set-namespace --sort-by .status.evaluator.calls
  kubectl fnrunner list -o custom-columns=NAME:.metadata.name,STATE:.status.evaluator.state`,
		ValidArgsFunction: env.CompletePods,
		RunE:              env.RunE(o),
	}
	o.addScope(cmd)
	o.print.Add(cmd, "", "wide", "custom-columns")
	flags := cmd.Flags()
	flags.BoolVar(&o.table.NoHeaders, "no-headers", false, "Leave out the table's header")
	flags.BoolVar(&o.table.ShowLabels, "show-labels", false, "Show the pods' labels in a last column")
	flags.StringVar(&o.sortBy, "sort-by", "", "Sort by this `JSONPATH`, such as .metadata.creationTimestamp")
	flags.BoolVarP(&o.watch, "watch", "w", false, "After the list, print each pod again when it changes")
	return cmd
}

func (o *listOptions) Complete(cmd *cobra.Command, args []string) (err error) {
	o.targets = args
	o.table.WithNamespace = o.allNamespaces
	o.printer, err = newListPrinter(cmd.OutOrStdout(), &o.print, o.table, o.sortBy)
	return err
}

func (o *listOptions) Run(ctx context.Context, env *cli.Env) error {
	s, err := o.connect(env)
	if err != nil {
		return err
	}
	pods, refusals, err := o.find(ctx, env, s)
	if err != nil {
		return err
	}
	if len(pods)+len(refusals) == 0 && o.printer.objects == nil && !o.watch {
		fmt.Fprintf(env.ErrOut, "No evaluator pods found%s.\n", s.within())
	}
	if err := o.printer.print(ctx, s, pods, refusals); err != nil {
		return err
	}
	for _, refusal := range refusals {
		env.Console.Warn(refusal.Error())
	}
	if !o.watch {
		return nil
	}
	return o.follow(ctx, s, pods)
}

// find returns the pods that the arguments name, or all evaluators without arguments.
// It also returns the matching workloads whose pods are refused.
func (o *listOptions) find(ctx context.Context, env *cli.Env, s scope) ([]*corev1.Pod, []workload.Refusal, error) {
	if len(o.targets) == 0 {
		pods, err := s.evaluators(ctx)
		if err != nil {
			return nil, nil, err
		}
		refusals, err := s.Inventory().Refusals(ctx, s.chosen)
		if err != nil {
			env.Console.Warn("cannot look for workloads whose pods are refused: " + cli.Explain(err).Error())
		}
		return pods, refusals, nil
	}
	var pods []*corev1.Pod
	var refusals []workload.Refusal
	for _, target := range o.targets {
		found, err := s.find(ctx, target)
		if err != nil {
			return nil, nil, err
		}
		pods = appendNew(pods, found.Pods)
		if found.Refusal != nil {
			refusals = append(refusals, *found.Refusal)
		}
	}
	return pods, refusals, nil
}

// follow prints each pod that changes, until ctx ends.
func (o *listOptions) follow(ctx context.Context, s scope, printed []*corev1.Pod) error {
	bySelector := func(options *metav1.ListOptions) { options.LabelSelector = s.chosen.Selector }
	pods := cache.NewFilteredListWatchFromClient(s.Client.RESTClient(), "pods", s.chosen.Namespace, bySelector)
	// Try one watch first, because an informer would retry a missing RBAC permission for ever.
	trial, err := pods.WatchWithContext(ctx, metav1.ListOptions{})
	if err != nil {
		return kube.Explain(err)
	}
	trial.Stop()

	_, err = watchtools.UntilWithSync(ctx, pods, new(corev1.Pod), nil, func(event watch.Event) (bool, error) {
		pod, ok := event.Object.(*corev1.Pod)
		if !ok || !podspec.IsEvaluator(pod) {
			return false, nil
		}
		i := slices.IndexFunc(printed, func(other *corev1.Pod) bool { return other.UID == pod.UID })
		if i >= 0 && printed[i].ResourceVersion == pod.ResourceVersion && event.Type != watch.Deleted {
			return false, nil
		}
		if i < 0 && !o.isNamed(ctx, s, pod) {
			return false, nil
		}
		return false, o.printer.print(ctx, s, []*corev1.Pod{pod}, nil)
	})
	if ctx.Err() != nil {
		return nil //nolint:nilerr // An interrupt is the normal end of a watch.
	}
	return err
}

func (o *listOptions) isNamed(ctx context.Context, s scope, pod *corev1.Pod) bool {
	return len(o.targets) == 0 || slices.ContainsFunc(o.targets, func(target string) bool {
		found, _ := s.find(ctx, target) // Ignore the error: the target's pods may all have been deleted.
		return slices.ContainsFunc(found.Pods, func(other *corev1.Pod) bool { return other.UID == pod.UID })
	})
}
