package pods

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podclient"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/templates"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

type pruneOptions struct {
	deletionFlags
	scopeFlags
	idle bool
	node string
}

func newPrune(env *cli.Env) *cobra.Command {
	o := new(pruneOptions)
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "Delete fnrunner's pods that are finished, broken, outdated or no longer allowed",
		Long: `Delete the pods that fnrunner created and that are finished, broken, abandoned before
they ever started, or made from a template in the cluster that has changed since. Also delete those
that the namespace's isolation rule or the cluster's allow-list would refuse today.
Calls under way are finished first.`,
		Example: `  kubectl fnrunner prune -A --dry-run

  # Before draining a node
  kubectl fnrunner prune -A --idle --node worker-3`,
		Args: cobra.NoArgs,
		RunE: env.RunE(o),
	}
	o.addScope(cmd)
	cmd.Flags().BoolVar(&o.idle, "idle", false, "Also delete healthy pods that are not serving a call")
	cmd.Flags().StringVar(&o.node, "node", "", "Only the pods on the node `NAME`")
	o.dryRun.Add(cmd, "Only say what would be deleted")
	return cmd
}

func (*pruneOptions) Complete(*cobra.Command, []string) error { return nil }

func (o *pruneOptions) Run(ctx context.Context, env *cli.Env) error {
	c, err := o.connect(env)
	if err != nil {
		return err
	}
	pods, err := c.evaluators(ctx)
	if err != nil {
		return err
	}
	templates := &templates.Checker{Client: c.Client}
	var outcomes []error
	for _, pod := range pods {
		if o.node != "" && pod.Spec.NodeName != o.node {
			continue
		}
		reason, err := reasonToPrune(ctx, c, pod, templates)
		if reason == "" && o.idle {
			var idleErr error
			reason, idleErr = idleReason(ctx, c, pod)
			err = errors.Join(err, idleErr)
		}
		if err != nil {
			env.Console.Warn(cli.Explain(err).Error())
		}
		if reason != "" {
			outcomes = append(outcomes, o.delete(ctx, env.Out, c, pod, " ("+reason+")"))
		}
	}
	if len(outcomes) == 0 {
		fmt.Fprintf(env.ErrOut, "Nothing to prune%s.\n", c.within())
	}
	return errors.Join(outcomes...)
}

// reasonToPrune returns why a pod should be deleted, or "" if it should stay.
func reasonToPrune(ctx context.Context, c scope, pod *corev1.Pod, templates *templates.Checker) (string, error) {
	stage := podstate.Diagnose(pod).Stage
	switch {
	case !podspec.IsOurs(pod) || stage == podstate.Terminating:
		return "", nil
	case stage == podstate.Finished || stage == podstate.Broken:
		return strings.ToLower(stage.String()), nil
	case podclient.IsAbandoned(pod, pool.DefaultReadyTimeout, time.Now()):
		return "never started", nil
	}
	refusal, refusalErr := admission.WouldRefuse(ctx, c.Client, pod)
	if refusal != "" {
		return "no longer allowed", nil
	}
	if refusalErr != nil {
		refusalErr = fmt.Errorf("cannot tell whether pod %s is still allowed: %w", pod.Name, refusalErr)
	}
	isOutdated, err := templates.IsOutdated(ctx, pod)
	if err != nil || !isOutdated {
		return "", errors.Join(refusalErr, err)
	}
	return "outdated", nil
}

// idleReason returns "idle" for a pod of fnrunner's that serves no call. A pod that is still starting is not idle, since
// a call is waiting for it. Its status lags by seconds, so a pod that has served a call has started, whatever that says.
func idleReason(ctx context.Context, c scope, pod *corev1.Pod) (string, error) {
	if !podspec.IsOurs(pod) || pod.DeletionTimestamp != nil {
		return "", nil
	}
	status, err := c.Inventory().Probe(ctx, pod)
	hasStarted := podstate.IsRunning(pod) || status.GetCallsServed() > 0
	switch {
	case !hasStarted || status.GetCallsActive() > 0:
		return "", nil
	case err != nil:
		return "", fmt.Errorf("cannot tell whether pod %s is idle, so it stays: %w", pod.Name, err)
	}
	return "idle", nil
}
