package webhook

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"slices"
	"strings"
	"time"
)

const (
	certLifetime = 365 * 24 * time.Hour
	renewBefore  = 90 * 24 * time.Hour
	// maxOlder is how many earlier certificates stay in the caBundle, for replicas that still serve one.
	maxOlder = 2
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

// withAnchors returns a caBundle with the anchors, and with the newest of its other certificates.
// A bundle that has all the anchors already is returned unchanged.
func withAnchors(bundle, anchors []byte, now time.Time) []byte {
	have := validCertificates(bundle, now)
	wanted := validCertificates(anchors, now)
	if !slices.ContainsFunc(wanted, func(cert string) bool { return !slices.Contains(have, cert) }) {
		return bundle
	}
	have = slices.DeleteFunc(have, func(cert string) bool { return slices.Contains(wanted, cert) })
	return []byte(strings.Join(append(have[max(0, len(have)-maxOlder):], wanted...), ""))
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
