package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/image/bundle"
	"github.com/kubectl-fnrunner/fnrunner/internal/image/registryflags"
	"github.com/kubectl-fnrunner/fnrunner/internal/install"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/templates"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/workload"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/internal/version"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/trial"
)

// deploy runs the checks that need the pushed images, and then changes the installation.
func (o *installOptions) deploy(ctx context.Context, env *cli.Env, objects []*unstructured.Unstructured) error {
	if err := o.checkPushedImages(ctx, env, objects); err != nil {
		return fmt.Errorf("%w\nNothing in the cluster was changed", err)
	}
	ctx, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()
	unwanted, err := o.target.Unwanted(ctx, objects)
	if err != nil {
		return err
	}
	if err := printLosses(ctx, env, o.target, unwanted); err != nil {
		return err
	}

	fmt.Fprintf(env.ErrOut, "Applying %d objects, and waiting for their pods\n", len(objects))
	if err := o.rollOut(ctx, env, objects); err != nil {
		return errors.Join(err, o.removeOrphanedAdmission(ctx, env, objects))
	}
	if err := o.target.Delete(ctx, unwanted); err != nil {
		return err
	}
	if err := o.target.AwaitNamespaces(ctx, unwanted); err != nil {
		return err
	}
	if err := o.tryPod(ctx, env); err != nil {
		return err
	}
	fmt.Fprintf(env.Out, "fnrunner %s is installed.\n", version.Version)
	if o.values.Runner.Enabled {
		fmt.Fprintf(env.Out, "The runner serves at %s.%s.svc:%s.\n", install.RunnerName, kube.SystemNamespace, install.RunnerPort)
	}
	o.namePullSecret(env.Out)
	return nil
}

// rollOut applies the objects, and waits for each Deployment.
func (o *installOptions) rollOut(ctx context.Context, env *cli.Env, objects []*unstructured.Unstructured) error {
	if err := o.target.Apply(ctx, objects, func(warning string) { env.Console.Warn(warning) }); err != nil {
		return err
	}
	for _, name := range []string{install.WebhookName, install.RunnerName} {
		if install.FindDeployment(objects, name) == nil {
			continue
		}
		err := workload.Client{Client: o.cluster.Client}.AwaitRollout(ctx, kube.SystemNamespace, name)
		if errors.Is(err, workload.ErrNotRolledOut) {
			return cli.FlagError("timeout", err)
		}
		if err != nil {
			return err
		}
	}
	return nil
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

func (o *installOptions) namePullSecret(out io.Writer) {
	if o.values.Image.PullSecret != "" {
		fmt.Fprintf(out, "Like %s, each namespace that runs functions needs the pull secret %q; "+
			"name it on the service account there, or with --image-pull-secret.\n",
			kube.SystemNamespace, o.values.Image.PullSecret)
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
	t := trial.Trial{Pool: pods, Template: template, Image: o.values.ImageName(bundle.Wrapper)}
	if name := o.values.Image.PullSecret; name != "" {
		t.Settings.PullSecrets = []string{name}
	}
	err = t.AwaitAdmission(ctx)
	if errors.Is(err, trial.ErrNoAdmission) {
		return fmt.Errorf("after --timeout: %w", err)
	}
	if err != nil {
		return err
	}
	if err := t.RoundTrip(ctx); err != nil {
		return fmt.Errorf("the webhook is installed, but a trial pod in the namespace %s failed: %w", c.Namespace, err)
	}
	err = t.LookUp(ctx)
	switch {
	case err == nil:
	case image.IsDenied(err):
		env.Console.Warn("the webhook has no credentials for this registry. For functions that are kept there, " +
			"the plugin uses your Docker credentials; for other pods, " + registryflags.Reinstall("--pull-secrets-from NAMESPACE"))
	default:
		env.Console.Warn(fmt.Sprintf("the nodes can pull from this registry, but the webhook cannot read it: %v", err))
	}
	return nil
}
