package webhook

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	certLifetime = 365 * 24 * time.Hour
	renewBefore  = 90 * 24 * time.Hour
)

// newKeyPair makes a self-signed certificate. It is its own trust anchor, so
// there is no second key to keep or rotate.
func newKeyPair(host string, now time.Time) (certPEM, keyPEM []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: objectName},
		DNSNames:              []string{host},
		NotBefore:             now.Add(-time.Hour), // Allow for an API server whose clock is behind.
		NotAfter:              now.Add(certLifetime),
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
		IsCA:                  true,
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return encodeCert(cert), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}

func encodeCert(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// verify checks a certificate as the API server will.
func verify(cert tls.Certificate, anchors []byte, host string) error {
	options := x509.VerifyOptions{DNSName: host, Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	options.Roots.AppendCertsFromPEM(anchors)
	for _, der := range cert.Certificate[1:] {
		options.Intermediates.AppendCertsFromPEM(encodeCert(der))
	}
	_, err := cert.Leaf.Verify(options)
	return err
}

// withAnchors returns a caBundle with the anchors, and with those of its other certificates that have not retired.
// If that is the same set as before, it returns the bundle as it is, so that nothing needs writing.
func withAnchors(bundle, anchors []byte, now time.Time, isRetired func(cert string) bool) []byte {
	have := validCertificates(bundle, now)
	wanted := validCertificates(anchors, now)
	kept := slices.DeleteFunc(slices.Clone(have), func(cert string) bool { return slices.Contains(wanted, cert) || isRetired(cert) })
	kept = append(kept, wanted...)
	if sets.New(kept...).Equal(sets.New(have...)) {
		return bundle
	}
	return []byte(strings.Join(kept, ""))
}

// validCertificates returns the PEM of each distinct certificate in a bundle that has not expired.
func validCertificates(bundle []byte, now time.Time) (certs []string) {
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		text := string(encodeCert(block.Bytes))
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil && now.Before(cert.NotAfter) && !slices.Contains(certs, text) {
			certs = append(certs, text)
		}
	}
	return certs
}
