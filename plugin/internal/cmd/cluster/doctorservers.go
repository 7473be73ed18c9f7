package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/install"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/trial"
)

// explainUnread turns the error of reading an installed object into a check's result.
func explainUnread(err error) error {
	switch {
	case apierrors.IsForbidden(err):
		return skipped("you may not read it; the admission check covers it")
	case apierrors.IsNotFound(err):
		return errors.New("it is not installed; run `kubectl fnrunner install --registry REPO`")
	default:
		return err
	}
}

// isUnregistered reports whether the cluster is known to have neither the webhook's configuration nor its Deployment.
func (d *doctor) isUnregistered(ctx context.Context) bool {
	configurations := d.target.Client.AdmissionregistrationV1().MutatingWebhookConfigurations()
	if _, err := configurations.Get(ctx, install.WebhookName, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return false
	}
	deployment, err := d.target.Deployment(ctx, install.WebhookName)
	return deployment == nil && err == nil
}

func (d *doctor) webhook(ctx context.Context) (string, error) {
	deployment, err := d.target.Client.AppsV1().Deployments(kube.SystemNamespace).Get(ctx, install.WebhookName, metav1.GetOptions{})
	if err != nil {
		return "", explainUnread(err)
	}
	detail, err := d.replicas(ctx, deployment)
	if err != nil {
		return "", err
	}
	if err := d.checkAllowlistFailsClosed(ctx, deployment); err != nil {
		return "", err
	}
	if record, err := install.RecordOf(deployment); err == nil {
		detail += "\ninstalled with " + record.String()
	}
	return detail, nil
}

// checkAllowlistFailsClosed catches an --allowed-images that a patch has added. Only the chart's own value also makes
// the API server refuse the pods of --wrapper-image and of the runner while the webhook is down.
func (d *doctor) checkAllowlistFailsClosed(ctx context.Context, webhook *appsv1.Deployment) error {
	isAllowlist := func(arg string) bool { return strings.HasPrefix(strings.TrimLeft(arg, "-"), "allowed-images") }
	if !slices.ContainsFunc(webhook.Spec.Template.Spec.Containers[0].Args, isAllowlist) {
		return nil
	}
	configurations := d.target.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	config, err := configurations.Get(ctx, install.WebhookName, metav1.GetOptions{})
	if err != nil {
		return explainUnread(err)
	}
	const name = "built.fnrunner.dev"
	for _, entry := range config.Webhooks {
		if entry.Name == name && *entry.FailurePolicy == admissionv1.Fail {
			return nil
		}
	}
	return fmt.Errorf("a pod of --wrapper-image escapes --allowed-images while the webhook is down; "+
		"set failurePolicy: Fail for %s in validatingwebhookconfiguration/%s", name, install.WebhookName)
}

// replicas fails if a server's Deployment has no available replica, and then says what stops its first pod.
func (d *doctor) replicas(ctx context.Context, deployment *appsv1.Deployment) (string, error) {
	available := deployment.Status.AvailableReplicas
	detail := fmt.Sprintf("%d of %d replicas are available", available, *deployment.Spec.Replicas)
	if available > 0 {
		return detail, nil
	}
	pods, err := d.cluster.Client.ListPods(ctx, kube.SystemNamespace, metav1.FormatLabelSelector(deployment.Spec.Selector))
	if err == nil && len(pods) > 0 {
		detail = strings.TrimSuffix(detail+": "+podstate.Diagnose(pods[0]).Cause, ": ")
	}
	return "", fmt.Errorf("%s; see `kubectl describe deployment %s -n %s`", detail, deployment.Name, kube.SystemNamespace)
}

// runner checks that the runner has a replica, and that a pod of the user's namespace cannot call it.
func (d *doctor) runner(ctx context.Context, t trial.Trial) (string, error) {
	deployment, err := d.target.Deployment(ctx, install.RunnerName)
	if err != nil {
		return "", skipped("you may not read its Deployment, so it was not tested")
	}
	if deployment == nil {
		return "it is not installed", nil
	}
	available, err := d.replicas(ctx, deployment)
	if err != nil {
		return "", err
	}
	service, err := d.target.Client.CoreV1().Services(kube.SystemNamespace).Get(ctx, install.RunnerName, metav1.GetOptions{})
	if err != nil {
		return "", fmt.Errorf("%s, but its Service cannot be read: %w", available, kube.Explain(err))
	}
	namespace, err := d.target.Client.CoreV1().Namespaces().Get(ctx, d.cluster.Namespace, metav1.GetOptions{})
	if err == nil && install.MayCallRunner(namespace) {
		return "", skipped(available + ", and this namespace may call it; run doctor in another, to test that it keeps strangers out")
	}
	if !t.AdmitsNetwork(ctx) {
		return "", skipped(available + "; this namespace admits no function with the network, so run doctor in another " +
			"to test that it keeps strangers out")
	}
	isOpen, err := t.Reaches(ctx, net.JoinHostPort(service.Spec.ClusterIP, install.RunnerPort))
	if err != nil || !isOpen {
		return "a pod of this namespace cannot call it; " + available, err
	}
	const open = "any pod can make it run any image: the cluster does not enforce its NetworkPolicy"
	if deployment.Annotations["fnrunner.dev/allow-open-runner"] == "true" {
		return "", warning(open + ", which the installation accepts")
	}
	return "", errors.New(open + "\nenforce it, have the runner ask for client certificates, " +
		"or accept that with `kubectl fnrunner install --reuse-flags --allow-open-runner`, or the chart's runner.allowOpen")
}
