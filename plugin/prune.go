package plugin

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
)

type pruneOptions struct {
	scope  scopeFlags
	dryRun dryRunFlag
	idle   bool
	node   string
}

func newPrune(s *session) *cobra.Command {
	o := new(pruneOptions)
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "Delete fnrunner's finished, broken, abandoned and outdated pods",
		Long: `Delete the pods that fnrunner created and that are finished, broken, abandoned before
they ever started, or made from a template in the cluster that has changed since.
Calls under way are finished first.`,
		Example: `  kubectl fnrunner prune -A --dry-run

  # Before draining a node
  kubectl fnrunner prune -A --idle --node worker-3`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd.Context(), s) },
	}
	o.scope.add(cmd)
	cmd.Flags().BoolVar(&o.idle, "idle", false, "Also delete healthy pods that are not serving a call")
	cmd.Flags().StringVar(&o.node, "node", "", "Only the pods on the node `NAME`")
	o.dryRun.add(cmd, "Only say what would be deleted")
	return cmd
}

func (o *pruneOptions) run(ctx context.Context, s *session) error {
	c, err := s.connect()
	if err != nil {
		return err
	}
	pods, err := c.evaluators(ctx, o.scope)
	if err != nil {
		return err
	}
	templates := &podspec.TemplateChecker{Client: c.core}
	var outcomes []error
	for _, pod := range pods {
		if o.node != "" && pod.Spec.NodeName != o.node {
			continue
		}
		reason, err := reasonToPrune(ctx, pod, templates)
		if reason == "" && o.idle {
			reason, err = idleReason(ctx, c, pod)
		}
		if err != nil {
			s.console.warn(explain(err).Error())
		}
		if reason != "" {
			outcomes = append(outcomes, s.retire(ctx, c, pod, " ("+reason+")", o.dryRun.on()))
		}
	}
	if len(outcomes) == 0 {
		fmt.Fprintf(s.ErrOut, "Nothing to prune%s.\n", c.within(o.scope))
	}
	return errors.Join(outcomes...)
}

// reasonToPrune is "" for a pod that should stay.
func reasonToPrune(ctx context.Context, pod *corev1.Pod, templates *podspec.TemplateChecker) (string, error) {
	stage := podstate.Diagnose(pod).Stage
	switch {
	case !podspec.IsOurs(pod) || stage == podstate.Terminating:
		return "", nil
	case stage == podstate.Finished || stage == podstate.Broken:
		return strings.ToLower(stage.String()), nil
	case pool.IsAbandoned(pod, pool.DefaultReadyTimeout, time.Now()):
		return "never started", nil
	}
	isOutdated, err := templates.IsOutdated(ctx, pod)
	if err != nil || !isOutdated {
		return "", err
	}
	return "outdated", nil
}

// idleReason leaves a pod that is still starting, since a call is waiting for it.
func idleReason(ctx context.Context, c *cluster, pod *corev1.Pod) (string, error) {
	if !podspec.IsOurs(pod) || !podstate.IsRunning(pod) || pod.DeletionTimestamp != nil {
		return "", nil
	}
	status, err := c.inventory().Probe(ctx, pod)
	if err != nil {
		return "", fmt.Errorf("cannot tell whether pod %s is idle, so it stays: %w", pod.Name, err)
	}
	if status.GetCallsActive() > 0 {
		return "", nil
	}
	return "idle", nil
}
