//go:build unix

package plugin_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/porchpb"
	"github.com/kubectl-fnrunner/fnrunner/internal/runner"
)

// writeCertificate writes NAME.crt and NAME.key. The certificate is its own CA, and is valid for 127.0.0.1.
func (w workspace) writeCertificate(name string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	w.must(err)
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		IPAddresses:           []net.IP{net.IPv4(127, 0, 0, 1)},
		NotAfter:              time.Now().Add(time.Hour),
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	w.must(err)
	der, err := x509.MarshalPKCS8PrivateKey(key)
	w.must(err)
	w.write(files{
		name + ".crt": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})),
		name + ".key": string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})),
	})
}

func TestRunnerWithClientCertificates(t *testing.T) {
	if testing.Short() {
		t.Skip("the plugin waits for a runner that refuses it")
	}
	w := enter(t, files{
		"pkg/a.yaml":  thing("A", "a", ""),
		"config.yaml": "functions: [{function: /bin/cat, images: ['cat:v1']}]",
	})
	t.Setenv("KUBECONFIG", "absent")
	for _, name := range []string{"server", "client", "stranger"} {
		w.writeCertificate(name)
	}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	w.must(err)
	w.must(listener.Close())
	address := listener.Addr().String()
	_, port, _ := net.SplitHostPort(address)
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error)
	go func() {
		stopped <- runner.Run(ctx, io.Discard, []string{
			"--port", port, "--disable-runtimes=pod", "--shutdown-delay=0",
			"--tls-cert-file=server.crt", "--tls-key-file=server.key", "--tls-client-ca-file=client.crt",
		})
	}()
	defer func() {
		stop()
		w.must(<-stopped)
	}()

	// Without TLS, only the health check is answered.
	plain, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	w.must(err)
	defer plain.Close()
	patient, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	_, err = grpc_health_v1.NewHealthClient(plain).Check(patient, new(grpc_health_v1.HealthCheckRequest), grpc.WaitForReady(true))
	w.must(err)
	_, err = porchpb.NewFunctionEvaluatorClient(plain).EvaluateFunction(ctx, &porchpb.EvaluateFunctionRequest{Image: "cat:v1"})
	equal(t, status.Code(err), codes.Unauthenticated)

	eval := []string{"eval", "pkg", "-i", "cat:v1", "--runner", address, "--runner-ca-file=server.crt"}
	as := func(name string) []string {
		return slices.Concat(eval, []string{"--runner-cert-file", name + ".crt", "--runner-key-file", name + ".key"})
	}
	w.says(0, "[PASS]", as("client")...)
	w.says(1, "the runner at", as("stranger")...)
}
