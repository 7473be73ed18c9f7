package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/image/bundle"
	"github.com/kubectl-fnrunner/fnrunner/internal/install"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/trial"
)

// readCluster completes the values from the cluster, and returns its local registry, if it has one.
func (o *installOptions) readCluster(ctx context.Context) (install.Hosting, error) {
	if ours := o.values.Image.Architectures; len(o.nodes) > 0 && !slices.ContainsFunc(ours, o.hasNodeFor) {
		return install.Hosting{}, fmt.Errorf("the images are for %s, and the nodes are %s; "+
			"build them with `make install ARCHS=%[2]s`, or use a release archive", strings.Join(ours, " and "), o.nodes[0])
	}
	if len(o.nodes) == 1 && o.values.Webhook.HostNetwork { // Only one replica can listen on a node's port.
		o.values.Webhook.Replicas = 1
	}
	// Keep an installed runner unless --with-runner=false is given, since Porch depends on it.
	if !o.flags.Changed("with-runner") {
		runner, err := o.target.Deployment(ctx, install.RunnerName)
		if err != nil {
			return install.Hosting{}, err
		}
		o.values.Runner.Enabled = runner != nil
	}
	// Run the last trial in the default namespace if the webhook skips the user's.
	if c := o.cluster; c.Namespace == metav1.NamespaceSystem || c.Namespace == kube.SystemNamespace {
		c.Namespace = metav1.NamespaceDefault
	}
	return install.ReadHosting(ctx, o.cluster.Client)
}

// checkCluster reports all that would stop the installation and can be found without the images.
func (o *installOptions) checkCluster(ctx context.Context, objects []*unstructured.Unstructured) error {
	if err := o.checkNothingDropped(ctx, objects); err != nil {
		return err
	}
	errs := []error{o.target.Check(ctx, objects)}
	if err := o.target.CheckNamespaces(ctx, []string{o.cluster.Namespace}); err != nil {
		errs = append(errs, fmt.Errorf("%w; choose another for the trial pod with -n", err))
	}
	if err := o.target.CheckNamespaces(ctx, o.values.Registries.PullSecretsFrom); err != nil {
		errs = append(errs, fmt.Errorf("--pull-secrets-from: %w; list the others again, or clear it with --pull-secrets-from=", err))
	}
	if name := o.values.Image.PullSecret; name != "" {
		err := o.target.CheckPullSecret(ctx, name, kube.SystemNamespace, o.cluster.Namespace)
		errs = append(errs, cli.FlagError("image-pull-secret", err))
	}
	if name := o.values.Webhook.TLSSecret; name != "" {
		err := o.target.CheckCertificate(ctx, name)
		errs = append(errs, cli.FlagError("webhook-tls-secret", err))
	}
	return errors.Join(errs...)
}

// checkPushedImages runs the checks that need the namespace fnrunner-system. If they fail, it leaves no new namespace behind.
func (o *installOptions) checkPushedImages(ctx context.Context, env *cli.Env, objects []*unstructured.Unstructured) (err error) {
	// Outlast a trial pod's own timeout, whose error says why the pod did not start.
	ctx, cancel := context.WithTimeout(ctx, o.timeout+time.Minute)
	defer cancel()
	removeNamespace, err := o.target.EnsureNamespace(ctx, objects)
	defer func() {
		if err != nil {
			removeNamespace()
		}
	}()
	if err != nil {
		return err
	}
	// Check again, since the first check could not judge the objects of a namespace that was missing.
	if err := o.target.Check(ctx, objects); err != nil {
		return err
	}
	return o.checkWithPods(ctx, env, objects)
}

// checkWithPods runs the pushed wrapper in fnrunner-system, where no installed webhook acts. That shows that the nodes can
// pull the images. If only NetworkPolicy would protect the runner, it also tests that the cluster enforces policies.
func (o *installOptions) checkWithPods(ctx context.Context, env *cli.Env, objects []*unstructured.Unstructured) error {
	webhook, err := install.PodSpecOf(install.FindDeployment(objects, install.WebhookName))
	if err != nil {
		return err
	}
	c := o.cluster
	pods := pool.New(pool.Options{
		Client:       c.Client,
		Namespace:    kube.SystemNamespace,
		Router:       c.Router,
		Images:       o.resolver,
		ReadyTimeout: o.timeout,
	})
	defer pods.Close()
	t := trial.Trial{Pool: pods, Image: o.values.ImageName(bundle.Wrapper)}
	t.Settings.WrapperImage = t.Image
	t.Settings.WrapperArchitectures = o.values.Image.Architectures
	t.Settings.Labels = install.TrialLabels
	t.Settings.Edit = func(pod *corev1.Pod) {
		pod.Spec.NodeSelector = webhook.NodeSelector
		pod.Spec.Tolerations = webhook.Tolerations
		pod.Spec.ImagePullSecrets = webhook.ImagePullSecrets
	}

	fmt.Fprintln(env.ErrOut, "Checking that the nodes can run the images")
	err = t.RoundTrip(ctx)
	if problem.ReasonOf(err) == problem.PodNotReady { // Drop the reason, whose remedy names a flag that install lacks.
		return fmt.Errorf("--timeout: in the namespace %s, the trial %s", kube.SystemNamespace, err.Error())
	}
	if err != nil {
		return fmt.Errorf("a trial pod in the namespace %s failed: %w", kube.SystemNamespace, cli.Explain(err))
	}
	if !o.needsNetworkPolicy(objects) {
		return nil
	}
	fmt.Fprintln(env.ErrOut, "Checking that the cluster enforces NetworkPolicy")
	removePolicy, err := o.target.IsolateTrialPods(ctx)
	if err != nil {
		return err
	}
	defer removePolicy()
	isOpen, err := t.PodsReachEachOther(ctx)
	if err != nil {
		return fmt.Errorf("cannot test NetworkPolicy (--allow-open-runner skips the test): %w", cli.Explain(err))
	}
	if isOpen {
		return errors.New("this cluster does not enforce NetworkPolicy, so any pod could make the runner run any image; " +
			"enforce it, have the runner ask for client certificates, or accept that with --allow-open-runner")
	}
	return nil
}

// needsNetworkPolicy reports whether the objects include a runner that only its NetworkPolicy protects.
func (o *installOptions) needsNetworkPolicy(objects []*unstructured.Unstructured) bool {
	runner := install.FindDeployment(objects, install.RunnerName)
	if runner == nil || o.values.Runner.AllowOpen {
		return false
	}
	spec, err := install.PodSpecOf(runner)
	return err != nil || !install.RequiresClientCertificates(spec)
}
