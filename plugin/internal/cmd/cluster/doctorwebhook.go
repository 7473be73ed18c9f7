package cluster

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"

	"github.com/kubectl-fnrunner/fnrunner/internal/install"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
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

func (d *doctor) webhook(ctx context.Context) (string, error) {
	deployment, err := d.client.AppsV1().Deployments(kube.SystemNamespace).Get(ctx, install.WebhookName, metav1.GetOptions{})
	if err != nil {
		return "", explainUnread(err)
	}
	available := deployment.Status.AvailableReplicas
	detail := fmt.Sprintf("%d of %d replicas are available", available, *deployment.Spec.Replicas)
	if available > 0 {
		if record, err := install.RecordOf(deployment); err == nil {
			detail += "\ninstalled with " + record.String()
		}
		return detail, nil
	}
	selector := metav1.FormatLabelSelector(deployment.Spec.Selector)
	pods, err := d.cluster.Client.Pods(kube.SystemNamespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err == nil && len(pods.Items) > 0 {
		detail = strings.TrimSuffix(detail+": "+podstate.Diagnose(&pods.Items[0]).Cause, ": ")
	}
	return "", fmt.Errorf("%s; see `kubectl get pods -n %s`, or run `kubectl fnrunner install` again",
		detail, kube.SystemNamespace)
}

func (d *doctor) certificate(ctx context.Context) (string, error) {
	configs := d.client.AdmissionregistrationV1().MutatingWebhookConfigurations()
	config, err := configs.Get(ctx, install.WebhookName, metav1.GetOptions{})
	if err != nil {
		return "", explainUnread(err)
	}
	var expiry time.Time
	for _, webhook := range config.Webhooks {
		expiry = lastExpiry(webhook.ClientConfig.CABundle)
		if expiry.Before(time.Now()) {
			return "", fmt.Errorf("the caBundle of %s has no valid certificate; "+
				"a running webhook renews it, so see `kubectl logs -n %s deployment/%s`",
				webhook.Name, kube.SystemNamespace, install.WebhookName)
		}
	}
	return "the caBundle is valid until " + expiry.Format(time.DateOnly), nil
}

// lastExpiry returns when the last certificate of a CA bundle expires, or the zero time if the bundle cannot be parsed.
func lastExpiry(bundle []byte) time.Time {
	certs, err := certutil.ParseCertsPEM(bundle)
	if err != nil {
		return time.Time{}
	}
	return slices.MaxFunc(certs, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }).NotAfter
}
