package webhook

import (
	"cmp"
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
	// settleTime is how long a new certificate is in the caBundle before it is served, so that every API server
	// has seen it. A replica that has no certificate yet waits only for firstSettleTime.
	settleTime      = 3 * time.Second
	firstSettleTime = 300 * time.Millisecond
	// retireTime is how long a CA that this replica does not use stays in the caBundle, for replicas that still do.
	// They follow the Secret within seconds. The kubelet may take two minutes to update their files.
	retireTime      = 30 * time.Second
	filesRetireTime = 3 * time.Minute
)

// A certificateKeeper keeps the serving certificate, the Secret and the caBundle in step. Every replica runs one,
// and if two write at once, the API server's conflict check picks the winner.
// A new certificate is first added to the caBundle, and served only later.
type certificateKeeper struct {
	client    kubernetes.Interface
	namespace string
	// dir is set if something else, such as cert-manager, supplies the certificate as files.
	dir string
	log *slog.Logger

	serving atomic.Pointer[tls.Certificate]
	// anchors holds, as PEM, the CAs that the API server must trust for the serving certificate.
	anchors []byte
	// next is the newest certificate. It has been in the caBundle since the time in published.
	next      *tls.Certificate
	published time.Time
	// unusedSince holds when each of the other CAs in the caBundle was first seen there.
	unusedSince map[string]time.Time
}

func (c *certificateKeeper) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if cert := c.serving.Load(); cert != nil {
		return cert, nil
	}
	return nil, errors.New("the certificate is not published yet")
}

// maintain syncs until ctx ends.
func (c *certificateKeeper) maintain(ctx context.Context) {
	var pause time.Duration
	_ = wait.DelayFunc(func() time.Duration { return pause }).Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		pause = c.pauseAfter(c.sync(ctx))
		return false, nil
	})
}

// pauseAfter logs the error of a sync, and returns the time until the next.
func (c *certificateKeeper) pauseAfter(err error) time.Duration {
	switch {
	case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err): // Another replica wrote first.
		return 100 * time.Millisecond
	case err != nil && !errors.Is(err, context.Canceled):
		c.log.Error("cannot maintain the certificate", "error", err.Error())
		return time.Second
	case c.serving.Load() == nil:
		return firstSettleTime
	}
	return syncPeriod
}

// sync loads the newest certificate and publishes it. Once it has settled, sync begins to serve it.
func (c *certificateKeeper) sync(ctx context.Context) error {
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
	// Publish the serving certificate's anchors again too, in case somebody has emptied the caBundle.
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

// loadFiles returns the certificate in dir and its anchors: ca.crt, or else the last certificate of its chain.
func (c *certificateKeeper) loadFiles(context.Context) (*tls.Certificate, []byte, error) {
	cert, err := tls.LoadX509KeyPair(filepath.Join(c.dir, corev1.TLSCertKey), filepath.Join(c.dir, corev1.TLSPrivateKeyKey))
	if err != nil {
		return nil, nil, fmt.Errorf("--cert-dir: %w", err)
	}
	anchors := encodeCert(cert.Certificate[len(cert.Certificate)-1])
	if ca, err := os.ReadFile(filepath.Join(c.dir, "ca.crt")); err == nil && len(ca) > 0 {
		anchors = append(ca, '\n')
	}
	if err := verify(cert, anchors, c.host()); err != nil {
		return nil, nil, fmt.Errorf("--cert-dir: the API server would not accept the certificate, so it is not served: %w", err)
	}
	return &cert, anchors, nil
}

// host is the name under which the API server calls the webhook.
func (c *certificateKeeper) host() string { return objectName + "." + c.namespace + ".svc" }

// loadSecret returns the Secret's certificate, which is self-signed and so its own anchor.
func (c *certificateKeeper) loadSecret(ctx context.Context) (*tls.Certificate, []byte, error) {
	cert, err := c.getOrRenew(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("the Secret %s/%s: %w", c.namespace, objectName, err)
	}
	return cert, encodeCert(cert.Certificate[0]), nil
}

// getOrRenew returns the Secret's certificate. It first replaces one that is missing, invalid or about to expire.
func (c *certificateKeeper) getOrRenew(ctx context.Context) (*tls.Certificate, error) {
	secrets := c.client.CoreV1().Secrets(c.namespace)
	secret, err := secrets.Get(ctx, objectName, metav1.GetOptions{})
	missing := apierrors.IsNotFound(err)
	if missing {
		secret = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: objectName}, Type: corev1.SecretTypeTLS}
	} else if err != nil {
		return nil, err
	}
	cert, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	if err == nil && cert.Leaf.VerifyHostname(c.host()) == nil && time.Until(cert.Leaf.NotAfter) > renewBefore {
		return &cert, nil
	}
	certPEM, keyPEM, err := newKeyPair(c.host(), time.Now())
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

// publish adds anchors to the caBundle of every webhook in both configurations, and removes the CAs that have retired.
func (c *certificateKeeper) publish(ctx context.Context, anchors []byte) error {
	client := c.client.AdmissionregistrationV1()
	now := time.Now()
	limit := retireTime
	if c.dir != "" {
		limit = filesRetireTime
	}
	// Only the CAs that are seen again in this round keep their time.
	seenBefore := c.unusedSince
	c.unusedSince = map[string]time.Time{}
	isRetired := func(ca string) bool {
		c.unusedSince[ca] = cmp.Or(seenBefore[ca], now)
		return now.Sub(c.unusedSince[ca]) >= limit
	}
	trust := func(config *admissionregistrationv1.WebhookClientConfig) {
		config.CABundle = withAnchors(config.CABundle, anchors, now, isRetired)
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

// A configurationClient is the client of mutating or of validating webhook configurations.
type configurationClient[T runtime.Object] interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (T, error)
	Update(ctx context.Context, configuration T, options metav1.UpdateOptions) (T, error)
}

// edit applies a change to fnrunner's configuration, and writes it only if that made a difference.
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
