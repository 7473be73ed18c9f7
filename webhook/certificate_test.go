package webhook

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"sync"
	"testing"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/testcluster"
)

func TestMain(m *testing.M) { testcluster.Main(m) }

// Two replicas start with no Secret, and later find one that is near its end.
// Whatever either of them serves on the way must be trusted at that moment.
func TestCertificateIsRenewedWithNoGap(t *testing.T) {
	client, namespace := testcluster.Namespace(t)
	ctx := t.Context()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	configs := client.AdmissionregistrationV1()
	meta := metav1.ObjectMeta{Name: objectName}
	service := admissionregistrationv1.WebhookClientConfig{
		Service: &admissionregistrationv1.ServiceReference{Namespace: namespace, Name: objectName},
	}
	none := new(admissionregistrationv1.SideEffectClassNone)
	_, err := configs.MutatingWebhookConfigurations().Create(ctx, &admissionregistrationv1.MutatingWebhookConfiguration{
		ObjectMeta: meta,
		Webhooks: []admissionregistrationv1.MutatingWebhook{
			{Name: "a.fnrunner.dev", ClientConfig: service, SideEffects: none, AdmissionReviewVersions: []string{"v1"}},
		},
	}, metav1.CreateOptions{})
	must(err)
	_, err = configs.ValidatingWebhookConfigurations().Create(ctx, &admissionregistrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: meta,
		Webhooks: []admissionregistrationv1.ValidatingWebhook{
			{Name: "a.fnrunner.dev", ClientConfig: service, SideEffects: none, AdmissionReviewVersions: []string{"v1"}},
		},
	}, metav1.CreateOptions{})
	must(err)

	var running sync.WaitGroup
	t.Cleanup(func() {
		running.Wait()
		must(configs.MutatingWebhookConfigurations().Delete(context.Background(), objectName, metav1.DeleteOptions{}))
		must(configs.ValidatingWebhookConfigurations().Delete(context.Background(), objectName, metav1.DeleteOptions{}))
	})
	var replicas []*certificateKeeper
	for range 2 {
		replica := &certificateKeeper{client: client, namespace: namespace, log: slog.New(slog.DiscardHandler)}
		replicas = append(replicas, replica)
		running.Go(func() { replica.maintain(ctx) })
	}

	host := objectName + "." + namespace + ".svc"
	mustBeTrusted := func(cert *tls.Certificate) {
		mutating, err := configs.MutatingWebhookConfigurations().Get(ctx, objectName, metav1.GetOptions{})
		must(err)
		validating, err := configs.ValidatingWebhookConfigurations().Get(ctx, objectName, metav1.GetOptions{})
		must(err)
		for _, bundle := range [][]byte{mutating.Webhooks[0].ClientConfig.CABundle, validating.Webhooks[0].ClientConfig.CABundle} {
			roots := x509.NewCertPool()
			roots.AppendCertsFromPEM(bundle)
			_, err := cert.Leaf.Verify(x509.VerifyOptions{DNSName: host, Roots: roots})
			must(err)
		}
	}
	secrets := client.CoreV1().Secrets(namespace)
	awaitTheSecretsCertificate := func() *corev1.Secret {
		var secret *corev1.Secret
		testcluster.Await(t, "both replicas to serve the Secret's certificate", func() bool {
			secret, _ = secrets.Get(ctx, objectName, metav1.GetOptions{}) // it is empty until there is one
			serving := 0
			for _, replica := range replicas {
				cert, err := replica.get(nil)
				if err != nil {
					continue
				}
				mustBeTrusted(cert)
				if bytes.Equal(encodeCert(cert.Leaf.Raw), secret.Data[corev1.TLSCertKey]) {
					serving++
				}
			}
			return serving == len(replicas)
		})
		return secret
	}

	secret := awaitTheSecretsCertificate()
	oldCert, oldKey, err := newKeyPair(host, time.Now().Add(renewBefore/2-certLifetime))
	must(err)
	secret.Data = map[string][]byte{corev1.TLSCertKey: oldCert, corev1.TLSPrivateKeyKey: oldKey}
	_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
	must(err)
	secret = awaitTheSecretsCertificate()
	renewed, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	must(err)
	if left := time.Until(renewed.Leaf.NotAfter); left < certLifetime-time.Hour {
		t.Errorf("the certificate has %s left", left)
	}

	// A third replica sees the first certificate in the bundle, and removes it once it has been unused for long enough.
	late := &certificateKeeper{client: client, namespace: namespace}
	anchors := secret.Data[corev1.TLSCertKey]
	testcluster.Await(t, "the first certificate to leave the bundle", func() bool {
		for ca := range late.unusedSince {
			late.unusedSince[ca] = time.Now().Add(-retireTime)
		}
		_ = late.publish(ctx, anchors) // Another replica may write first.
		mutating, err := configs.MutatingWebhookConfigurations().Get(ctx, objectName, metav1.GetOptions{})
		return err == nil && bytes.Equal(mutating.Webhooks[0].ClientConfig.CABundle, anchors)
	})
}
