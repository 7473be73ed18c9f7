package cluster

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/install"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// expiryNotice is how long before its expiry a certificate draws a warning. The chart's alert uses the same time.
const expiryNotice = 14 * 24 * time.Hour

// certificate checks the certificate that each ready replica serves, as the API server would: against each caBundle.
func (d *doctor) certificate(ctx context.Context) (string, error) {
	bundles, err := d.caBundles(ctx)
	if err != nil {
		return "", explainUnread(err)
	}
	pods, err := d.cluster.Client.ListPods(ctx, kube.SystemNamespace, "app.kubernetes.io/name="+install.WebhookName)
	if err != nil {
		return "", explainUnread(err)
	}
	isReady := func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue }
	var expiry time.Time
	for _, pod := range pods {
		if !slices.ContainsFunc(pod.Status.Conditions, isReady) || pod.DeletionTimestamp != nil {
			continue
		}
		chain, err := d.servedChain(ctx, pod)
		if err != nil {
			return "", skipped(fmt.Sprintf("cannot read it from pod %s, so only the admission check covers it: %v", pod.Name, err))
		}
		for _, bundle := range bundles {
			until, err := verify(chain, bundle)
			if err != nil {
				return "", fmt.Errorf("the API server would not trust pod %s: %w\nsee `kubectl logs -n %s %[1]s`",
					pod.Name, err, kube.SystemNamespace)
			}
			if expiry.IsZero() || until.Before(expiry) {
				expiry = until
			}
		}
	}
	switch {
	case expiry.IsZero():
		return "", skipped("no replica is ready to serve one")
	case time.Until(expiry) < expiryNotice:
		return "", warning("the served certificate, or its CA, expires on " + expiry.Format(time.DateOnly) + "; renew it")
	}
	return "the served certificate is trusted until " + expiry.Format(time.DateOnly), nil
}

func (d *doctor) caBundles(ctx context.Context) ([][]byte, error) {
	client := d.target.Client.AdmissionregistrationV1()
	mutating, err := client.MutatingWebhookConfigurations().Get(ctx, install.WebhookName, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	validating, err := client.ValidatingWebhookConfigurations().Get(ctx, install.WebhookName, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	var bundles [][]byte
	for _, webhook := range mutating.Webhooks {
		bundles = append(bundles, webhook.ClientConfig.CABundle)
	}
	for _, webhook := range validating.Webhooks {
		bundles = append(bundles, webhook.ClientConfig.CABundle)
	}
	return bundles, nil
}

// servedChain returns the certificates that a webhook's pod presents through a port-forward.
func (d *doctor) servedChain(ctx context.Context, pod *corev1.Pod) ([]*x509.Certificate, error) {
	ctx, cancel := context.WithTimeout(ctx, kube.ConnectLimit)
	defer cancel()
	port := install.DefaultWebhookPort
	for _, container := range pod.Spec.Containers {
		for _, declared := range container.Ports {
			if declared.Name == "https" {
				port = int(declared.ContainerPort)
			}
		}
	}
	route := dial.PortForward(d.cluster.Config, dial.Endpoint{Namespace: pod.Namespace, Pod: pod.Name, Port: port})
	defer route.Close()
	stream, err := route.Open(ctx)
	if err != nil {
		return nil, err
	}
	// The handshake only fetches the certificates, which verify then judges. Nothing is sent over the connection.
	conn := tls.Client(stream, &tls.Config{ServerName: install.WebhookHost, InsecureSkipVerify: true})
	defer conn.Close()
	if err := conn.HandshakeContext(ctx); err != nil {
		return nil, err
	}
	return conn.ConnectionState().PeerCertificates, nil
}

// verify returns until when a CA bundle trusts a served chain of certificates.
func verify(chain []*x509.Certificate, bundle []byte) (time.Time, error) {
	options := x509.VerifyOptions{DNSName: install.WebhookHost, Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	if !options.Roots.AppendCertsFromPEM(bundle) {
		return time.Time{}, errors.New("a caBundle has no certificate")
	}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	paths, err := chain[0].Verify(options)
	if err != nil {
		return time.Time{}, err
	}
	first := slices.MinFunc(paths[0], func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	return first.NotAfter, nil
}
