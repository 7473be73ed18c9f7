package webhook

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
)

const (
	syncPeriod = 5 * time.Second
	// settleTime lets every API server see a new bundle before it is relied on.
	// A replica that serves nothing yet waits only for firstSettleTime.
	settleTime      = 3 * time.Second
	firstSettleTime = 300 * time.Millisecond
)

// certificates keeps the serving certificate, the Secret and the caBundle in
// step. Every replica runs it; the API server's version checks pick one writer.
// A new certificate is first added to the bundle, and served only later.
type certificates struct {
	client    kubernetes.Interface
	namespace string
	// dir is set when something else maintains the certificate.
	dir string
	log *slog.Logger

	serving atomic.Pointer[tls.Certificate]
	// anchors is what the API server must trust for that one.
	anchors []byte
	// next is the Secret's certificate, known to be in the bundle since published.
	next      *tls.Certificate
	published time.Time
}

func (c *certificates) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if cert := c.serving.Load(); cert != nil {
		return cert, nil
	}
	return nil, errors.New("the certificate is not published yet")
}

// maintain syncs until ctx ends.
func (c *certificates) maintain(ctx context.Context) {
	var pause time.Duration
	_ = wait.DelayFunc(func() time.Duration { return pause }).Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		pause = c.pauseAfter(c.sync(ctx))
		return false, nil
	})
}

// pauseAfter logs the error of a sync, and returns the time until the next.
func (c *certificates) pauseAfter(err error) time.Duration {
	switch {
	case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err): // another replica was first
		return 100 * time.Millisecond
	case err != nil && !errors.Is(err, context.Canceled):
		c.log.Error("cannot maintain the certificate", "error", err.Error())
		return time.Second
	case c.serving.Load() == nil:
		return firstSettleTime
	}
	return syncPeriod
}

func (c *certificates) sync(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	load := c.loadSecret
	if c.dir != "" {
		load = c.loadFiles
	}
	cert, anchors, err := load(ctx)
	if err != nil {
		return err
	}
	// Those of the certificate in service are named too, in case the bundle was wiped.
	if err := c.publish(ctx, slices.Concat(c.anchors, anchors)); err != nil {
		return fmt.Errorf("the webhook configurations: %w", err)
	}
	if c.next == nil || !c.next.Leaf.Equal(cert.Leaf) {
		c.next = cert
		c.published = time.Now()
	}
	serving := c.serving.Load()
	waited := time.Since(c.published)
	if (serving == nil && waited >= firstSettleTime) || (serving != c.next && waited >= settleTime) {
		c.serving.Store(c.next)
		c.anchors = anchors
		c.log.Info("serving a certificate", "notAfter", cert.Leaf.NotAfter)
	}
	return nil
}

// loadFiles also returns, as PEM, what the API server must trust for the certificate.
func (c *certificates) loadFiles(context.Context) (*tls.Certificate, []byte, error) {
	cert, err := tls.LoadX509KeyPair(filepath.Join(c.dir, corev1.TLSCertKey), filepath.Join(c.dir, corev1.TLSPrivateKeyKey))
	if err != nil {
		return nil, nil, fmt.Errorf("--cert-dir: %w", err)
	}
	if ca, err := os.ReadFile(filepath.Join(c.dir, "ca.crt")); err == nil && len(ca) > 0 {
		return &cert, append(ca, '\n'), nil
	}
	return &cert, encodeCert(cert.Certificate[len(cert.Certificate)-1]), nil
}

func (c *certificates) loadSecret(ctx context.Context) (*tls.Certificate, []byte, error) {
	cert, err := c.load(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("the Secret %s/%s: %w", c.namespace, objectName, err)
	}
	return cert, encodeCert(cert.Certificate[0]), nil
}

// load returns the Secret's certificate, after replacing one that is missing, broken or old.
func (c *certificates) load(ctx context.Context) (*tls.Certificate, error) {
	secrets := c.client.CoreV1().Secrets(c.namespace)
	host := objectName + "." + c.namespace + ".svc"
	secret, err := secrets.Get(ctx, objectName, metav1.GetOptions{})
	missing := apierrors.IsNotFound(err)
	if missing {
		secret = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: objectName}, Type: corev1.SecretTypeTLS}
	} else if err != nil {
		return nil, err
	}
	cert, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	if err == nil && cert.Leaf.VerifyHostname(host) == nil && time.Until(cert.Leaf.NotAfter) > renewBefore {
		return &cert, nil
	}
	certPEM, keyPEM, err := newKeyPair(host, time.Now())
	if err != nil {
		return nil, err
	}
	secret.Data = map[string][]byte{corev1.TLSCertKey: certPEM, corev1.TLSPrivateKeyKey: keyPEM}
	if missing {
		_, err = secrets.Create(ctx, secret, metav1.CreateOptions{})
	} else {
		_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
	}
	if err != nil {
		return nil, err
	}
	cert, err = tls.X509KeyPair(certPEM, keyPEM)
	return &cert, err
}

func (c *certificates) publish(ctx context.Context, anchors []byte) error {
	client := c.client.AdmissionregistrationV1()
	trust := func(config *admissionregistrationv1.WebhookClientConfig) {
		config.CABundle = withAnchors(config.CABundle, anchors, time.Now())
	}
	err := edit(ctx, client.MutatingWebhookConfigurations(), func(config *admissionregistrationv1.MutatingWebhookConfiguration) {
		for i := range config.Webhooks {
			trust(&config.Webhooks[i].ClientConfig)
		}
	})
	if err != nil {
		return err
	}
	return edit(ctx, client.ValidatingWebhookConfigurations(), func(config *admissionregistrationv1.ValidatingWebhookConfiguration) {
		for i := range config.Webhooks {
			trust(&config.Webhooks[i].ClientConfig)
		}
	})
}

// A configurationClient is that of either kind of webhook configuration.
type configurationClient[T runtime.Object] interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (T, error)
	Update(ctx context.Context, configuration T, options metav1.UpdateOptions) (T, error)
}

// edit updates our configuration, if the change makes a difference.
func edit[T runtime.Object](ctx context.Context, client configurationClient[T], change func(T)) error {
	configuration, err := client.Get(ctx, objectName, metav1.GetOptions{})
	if err != nil {
		return err
	}
	stored := configuration.DeepCopyObject()
	change(configuration)
	if equality.Semantic.DeepEqual(configuration, stored) {
		return nil
	}
	_, err = client.Update(ctx, configuration, metav1.UpdateOptions{})
	return err
}
