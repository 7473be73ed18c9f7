package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/install"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/templates"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/workload"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/internal/version"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/trial"
)

func (o *installOptions) deploy(ctx context.Context, env *cli.Env, objects []*unstructured.Unstructured) error {
	ctx, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()
	fmt.Fprintf(env.ErrOut, "Applying %d objects, and waiting for their pods\n", len(objects))
	// Deploy the runner last, after the test of who could call it.
	runner := slices.IndexFunc(objects, install.IsRunner)
	if err := o.rollOut(ctx, env, install.WebhookName, slices.DeleteFunc(slices.Clone(objects), install.IsRunner)); err != nil {
		return errors.Join(err, o.removeOrphanedAdmission(ctx, env, objects))
	}
	if err := o.target.Prune(ctx, objects); err != nil {
		return err
	}
	if err := o.tryPod(ctx, env); err != nil {
		return err
	}
	if o.needsNetworkPolicy(objects) {
		if err := o.checkNetworkPolicy(ctx, env); err != nil {
			return err
		}
	}
	if runner >= 0 {
		if err := o.rollOut(ctx, env, install.RunnerName, objects[runner:runner+1]); err != nil {
			return err
		}
	}
	fmt.Fprintf(env.Out, "fnrunner %s is installed.\n", version.Version)
	if o.config.WithRunner {
		fmt.Fprintf(env.Out, "The runner serves at %s.%s.svc:%s.\n", install.RunnerName, kube.SystemNamespace, install.RunnerPort)
	}
	o.namePullSecret(env.Out)
	return nil
}

func (o *installOptions) rollOut(
	ctx context.Context, env *cli.Env, deployment string, objects []*unstructured.Unstructured,
) error {
	if err := o.target.Apply(ctx, objects, func(warning string) { env.Console.Warn(warning) }); err != nil {
		return err
	}
	err := workload.Client{Client: o.cluster.Client}.AwaitRollout(ctx, kube.SystemNamespace, deployment)
	if errors.Is(err, workload.ErrNotRolledOut) {
		return cli.FlagError("timeout", err)
	}
	return err
}

// removeOrphanedAdmission deletes the webhook's configurations if no replica serves. It runs even after an interrupt.
func (o *installOptions) removeOrphanedAdmission(ctx context.Context, env *cli.Env, objects []*unstructured.Unstructured) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), kube.RequestLimit)
	defer cancel()
	removed, err := o.target.RemoveOrphanedAdmission(ctx, objects)
	if removed {
		fmt.Fprintln(env.ErrOut, "Removed the webhook's configurations, since it does not serve")
	}
	return err
}

// needsNetworkPolicy reports whether the objects include a runner that only its NetworkPolicy protects.
func (o *installOptions) needsNetworkPolicy(objects []*unstructured.Unstructured) bool {
	runner := slices.IndexFunc(objects, install.IsRunner)
	return runner >= 0 && !o.allowOpenRunner && !install.WantsClientCertificates(objects[runner])
}

// checkNetworkPolicy fails if the cluster does not enforce NetworkPolicy. It starts two pods in the namespace of the
// runner's functions, whose policy admits only the runner, and has one connect to the other.
func (o *installOptions) checkNetworkPolicy(ctx context.Context, env *cli.Env) error {
	fmt.Fprintln(env.ErrOut, "Testing whether the cluster enforces NetworkPolicy")
	c := o.cluster
	pods := pool.New(pool.Options{Client: c.Client, Namespace: install.FunctionsNamespace, Router: c.Router, Images: o.resolver,
		ReadyTimeout: o.timeout})
	defer pods.Close()
	isOpen, err := o.trial(pods, podspec.Template{}).PodsReachEachOther(ctx, o.config.WrapperImage)
	if err != nil {
		return fmt.Errorf("cannot test NetworkPolicy in the namespace %s, so the runner was not deployed "+
			"(--allow-open-runner skips the test): %w", install.FunctionsNamespace, err)
	}
	if !isOpen {
		return nil
	}
	outcome := "the runner was not deployed"
	stopped, err := o.target.StopRunner(ctx)
	if stopped {
		outcome = "the runner was scaled to zero"
	}
	return errors.Join(err, fmt.Errorf("this cluster does not enforce NetworkPolicy, "+
		"so any pod could make the runner run any image; "+
		"the webhook is installed, and %s. Enforce it, have the runner ask for client certificates, "+
		"or accept that with `install --reuse-flags --allow-open-runner`", outcome))
}

func (o *installOptions) trial(pods *pool.Pool, template podspec.Template) trial.Trial {
	t := trial.Trial{Pool: pods, Template: template, Image: o.config.WrapperImage}
	if o.config.PullSecret != "" {
		t.Settings.PullSecrets = []string{o.config.PullSecret}
	}
	return t
}

func (o *installOptions) namePullSecret(out io.Writer) {
	if o.config.PullSecret != "" {
		fmt.Fprintf(out, "Like %s, each namespace that runs functions needs the pull secret %q; "+
			"name it on the service account there, or with --image-pull-secret.\n",
			kube.SystemNamespace, o.config.PullSecret)
	}
}

func (o *installOptions) tryPod(ctx context.Context, env *cli.Env) error {
	c := o.cluster
	fmt.Fprintf(env.ErrOut, "Trying a pod in the namespace %s\n", c.Namespace)
	template, err := templates.Load(ctx, c.Client, c.Namespace, "")
	if err != nil {
		return err
	}
	pods, err := env.Pool(pool.Options{Images: o.resolver, ReadyTimeout: o.timeout + time.Second})
	if err != nil {
		return err
	}
	t := o.trial(pods, template)
	err = t.AwaitAdmission(ctx, o.config.WrapperImage)
	if errors.Is(err, trial.ErrNoAdmission) {
		return fmt.Errorf("after --timeout: %w", err)
	}
	if err != nil {
		return err
	}
	if err := t.RoundTrip(ctx, o.config.WrapperImage); err != nil {
		return fmt.Errorf("the webhook is installed, but a trial pod in the namespace %s failed: %w", c.Namespace, err)
	}
	err = t.LookUp(ctx, o.config.WrapperImage)
	switch {
	case err == nil:
	case image.IsDenied(err):
		env.Console.Warn("the webhook has no credentials for this registry. For functions that are kept there, " +
			"the plugin uses your Docker credentials; other pods need `install --pull-secrets-from NAMESPACE`")
	default:
		env.Console.Warn(fmt.Sprintf("the nodes can pull from this registry, but the webhook cannot read it: %v", err))
	}
	return nil
}
