package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/workload"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
)

type deleteOptions struct {
	scope     scopeFlags
	all, wait bool
	dryRun    dryRunFlag
}

func newDelete(s *session) *cobra.Command {
	o := new(deleteOptions)
	cmd := &cobra.Command{
		Use:   "delete (POD|IMAGE... | -l SELECTOR | --all)",
		Short: "Delete evaluator pods, once their calls have finished",
		Example: `  kubectl fnrunner delete set-namespace:v0.4.5
  kubectl fnrunner delete --all -n ci`,
		ValidArgsFunction: s.completePods,
		RunE:              func(cmd *cobra.Command, args []string) error { return o.run(cmd.Context(), s, args) },
	}
	o.scope.add(cmd)
	cmd.Flags().BoolVar(&o.all, "all", false, "Delete every evaluator pod")
	cmd.Flags().BoolVar(&o.wait, "wait", true, "Wait until the pods are gone")
	o.dryRun.add(cmd, "Only say what would be deleted")
	return cmd
}

func (o *deleteOptions) run(ctx context.Context, s *session, targets []string) error {
	if (len(targets) > 0 && o.all) || (len(targets) == 0 && !o.all && o.scope.selector == "") {
		return errors.New("name pods or images, or give one of -l and --all")
	}
	c, err := s.connect()
	if err != nil {
		return err
	}
	pods, err := o.choose(ctx, c, targets)
	if err != nil {
		return err
	}
	if len(pods) == 0 {
		fmt.Fprintf(s.ErrOut, "No evaluator pods found%s.\n", c.within(o.scope))
	}
	var errs []error
	for _, pod := range pods {
		errs = append(errs, s.retire(ctx, c, pod, "", o.dryRun.on()))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if !o.wait || o.dryRun.on() {
		return nil
	}
	return c.inventory().AwaitDeletion(ctx, pods)
}

// choose reports every target that names no evaluator.
func (o *deleteOptions) choose(ctx context.Context, c *cluster, targets []string) ([]*corev1.Pod, error) {
	if len(targets) == 0 {
		return c.evaluators(ctx, o.scope)
	}
	var pods []*corev1.Pod
	var errs []error
	for _, target := range targets {
		if name, ok := workload.ParseName(target); ok && name.Kind != workload.Pod {
			errs = append(errs, fmt.Errorf("%s is not a pod; to remove it and its pods, use `kubectl delete %[1]s`", name))
			continue
		}
		found, err := c.findEvaluators(ctx, target, o.scope)
		errs = append(errs, err)
		for _, pod := range found {
			if !slices.ContainsFunc(pods, func(other *corev1.Pod) bool { return other.UID == pod.UID }) {
				pods = append(pods, pod)
			}
		}
	}
	return pods, errors.Join(errs...)
}

func (s *session) retire(ctx context.Context, c *cluster, pod *corev1.Pod, reason string, dryRun bool) error {
	if dryRun {
		reason += " (dry run)"
	} else if err := pool.Retire(ctx, c.core, pod); err != nil {
		return err
	}
	if pod.Namespace != c.namespace {
		reason = " from " + pod.Namespace + reason
	}
	fmt.Fprintf(s.Out, "pod/%s deleted%s\n", pod.Name, reason)
	return nil
}
