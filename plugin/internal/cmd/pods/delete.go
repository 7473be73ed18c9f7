package pods

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podclient"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/workload"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

type deleteOptions struct {
	deletionFlags
	scopeFlags
	all, wait      bool
	ignoreNotFound bool
	targets        []string
}

func newDelete(env *cli.Env) *cobra.Command {
	o := new(deleteOptions)
	cmd := &cobra.Command{
		Use:   "delete (POD|IMAGE... | -l SELECTOR | --all)",
		Short: "Delete evaluator pods, once their calls have finished",
		Long:  "An image selects the pods that fnrunner created for it.\nAny other pod must be named, or selected by -l or --all.",
		Example: `  kubectl fnrunner delete set-namespace:v0.4.5
  kubectl fnrunner delete --all -n ci`,
		ValidArgsFunction: env.CompletePods,
		RunE:              env.RunE(o),
	}
	o.addScope(cmd)
	cmd.Flags().BoolVar(&o.all, "all", false, "Delete every evaluator pod")
	cmd.Flags().BoolVar(&o.wait, "wait", true, "Wait until the pods are gone")
	cmd.Flags().BoolVar(&o.ignoreNotFound, "ignore-not-found", false, "Ignore an argument that matches no pod")
	cmd.Flags().BoolVar(&o.force, "force", false, "Delete the pods at once, even if that ends a call")
	o.dryRun.Add(cmd, "Only say what would be deleted")
	return cmd
}

func (o *deleteOptions) Complete(_ *cobra.Command, args []string) error {
	o.targets = args
	// Accept kubectl's "delete pod NAME" and "delete pods --all".
	if len(args) > 0 && slices.Contains([]string{"pod", "pods", "po"}, args[0]) {
		o.targets = nil
		for _, name := range args[1:] {
			o.targets = append(o.targets, "pod/"+name)
		}
	}
	return nil
}

func (o *deleteOptions) Validate() error {
	if (len(o.targets) > 0 && o.all) || (len(o.targets) == 0 && !o.all && o.selector == "") {
		return errors.New("name pods or images, or give one of -l and --all")
	}
	return o.scopeFlags.Validate()
}

func (o *deleteOptions) Run(ctx context.Context, env *cli.Env) error {
	c, err := o.connect(env)
	if err != nil {
		return err
	}
	pods, err := o.choose(ctx, env, c)
	if err != nil {
		return err
	}
	if len(pods) == 0 && !o.ignoreNotFound {
		fmt.Fprintf(env.ErrOut, "No evaluator pods found%s.\n", c.within())
	}
	var errs []error
	for _, pod := range pods {
		errs = append(errs, o.delete(ctx, env.Out, c, pod, ""))
	}
	if err := errors.Join(errs...); err != nil || !o.wait || o.dryRun.IsOn() {
		return err
	}
	return c.Inventory().AwaitDeletion(ctx, pods)
}

// choose returns the pods to delete. Its error lists every argument that names no evaluator.
func (o *deleteOptions) choose(ctx context.Context, env *cli.Env, c scope) ([]*corev1.Pod, error) {
	if len(o.targets) == 0 {
		return c.evaluators(ctx)
	}
	var pods []*corev1.Pod
	var errs []error
	for _, target := range o.targets {
		name, isName := workload.ParseName(target)
		if isName && name.Kind != workload.Pod {
			errs = append(errs,
				fmt.Errorf("%s is not a pod; to remove it and its pods, use `kubectl delete %[1]s -n %s`", name, c.Namespace))
			continue
		}
		found, err := c.findEvaluators(ctx, target)
		if _, isNotFound := errors.AsType[notFoundError](err); !isNotFound || !o.ignoreNotFound {
			errs = append(errs, err)
		}
		pods = appendNew(pods, slices.DeleteFunc(found, func(pod *corev1.Pod) bool {
			isSpared := pod.Name != name.Name && !podspec.IsOurs(pod)
			if isSpared {
				env.Console.Notice(fmt.Sprintf("pod/%s is left alone, since fnrunner did not create it; name it to delete it", pod.Name))
			}
			return isSpared
		}))
	}
	return pods, errors.Join(errs...)
}

// deletionFlags say how delete and prune remove a pod.
type deletionFlags struct {
	dryRun cli.DryRunFlag
	force  bool
}

// delete deletes a pod, and prints a line about it that ends in note.
func (f *deletionFlags) delete(ctx context.Context, out io.Writer, s scope, pod *corev1.Pod, note string) error {
	var err error
	switch {
	case f.dryRun.IsOn():
		note += " (dry run)"
	case f.force:
		note += " (forced)"
		options := metav1.NewPreconditionDeleteOptions(string(pod.UID))
		options.GracePeriodSeconds = new(int64(0))
		err = s.Client.Pods(pod.Namespace).Delete(ctx, pod.Name, *options)
	default:
		err = podclient.Retire(ctx, s.Client, pod)
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return kube.Explain(err)
	}
	if pod.Namespace != s.Namespace {
		note = " from " + pod.Namespace + note
	}
	fmt.Fprintf(out, "pod/%s deleted%s\n", pod.Name, note)
	return nil
}
