package kube

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"time"

	"k8s.io/client-go/pkg/apis/clientauthentication"
	"k8s.io/client-go/plugin/pkg/client/auth/exec"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// A Credential is a bearer token, or a client certificate and its key in PEM, or both.
type Credential struct{ Token, Cert, Key string }

// A CredentialPlugin is the exec entry of a kubeconfig's user. Only client-go runs it, so it behaves as under kubectl,
// and all clients in this process share its answer. This type makes client-go run it ahead of the first request,
// because a login in a browser would outlast that request's timeout.
type CredentialPlugin struct {
	command       string
	authenticator *exec.Authenticator
}

// NewCredentialPlugin returns nil if the config has no plugin, or has a credential that client-go would use instead.
func NewCredentialPlugin(config *rest.Config) (*CredentialPlugin, error) {
	if config.ExecProvider == nil {
		return nil, nil
	}
	withoutPlugin := *config
	withoutPlugin.ExecProvider = nil
	static, err := withoutPlugin.TransportConfig()
	if err != nil || static.HasTokenAuth() || static.HasBasicAuth() || static.HasCertAuth() {
		return nil, err
	}
	var cluster *clientauthentication.Cluster
	if config.ExecProvider.ProvideClusterInfo {
		if cluster, err = rest.ConfigToExecCluster(config); err != nil {
			return nil, err
		}
	}
	authenticator, err := exec.GetAuthenticator(config.ExecProvider, cluster)
	if err != nil {
		return nil, err
	}
	return &CredentialPlugin{command: config.ExecProvider.Command, authenticator: authenticator}, nil
}

// Authenticate runs the plugin, unless its last credential is still valid. A nil plugin does nothing.
func (p *CredentialPlugin) Authenticate(ctx context.Context) error {
	if p == nil {
		return nil
	}
	_, err := p.simulateRequest(ctx, http.StatusOK)
	return err
}

// Export returns a valid credential for use in another process, and its expiry, which is zero if it has none.
// If the API server has refused the last credential, pass that as refused, so that the plugin runs again.
// No client may use the plugin meanwhile.
func (p *CredentialPlugin) Export(ctx context.Context, refused Credential) (Credential, time.Time, error) {
	credential, err := p.current(ctx)
	if err == nil && credential == refused {
		if _, err = p.simulateRequest(ctx, http.StatusUnauthorized); err == nil {
			credential, err = p.current(ctx)
		}
	}
	if err != nil {
		return Credential{}, time.Time{}, err
	}
	// client-go has no accessor for the expiry. TestExport fails if an upgrade renames the field.
	expiry := reflect.ValueOf(p.authenticator).Elem().FieldByName("exp")
	if !expiry.IsValid() || expiry.Type() != reflect.TypeFor[time.Time]() {
		return Credential{}, time.Time{}, errors.New("this version of client-go does not reveal when a credential expires")
	}
	return credential, *(*time.Time)(expiry.Addr().UnsafePointer()), nil
}

func (p *CredentialPlugin) current(ctx context.Context) (Credential, error) {
	authenticated, err := p.simulateRequest(ctx, http.StatusOK)
	if err != nil {
		return Credential{}, err
	}
	credential := Credential{Token: strings.TrimPrefix(authenticated.header.Get("Authorization"), "Bearer ")}
	cert, err := authenticated.getCert()
	if err != nil || cert == nil {
		return credential, p.explain(err)
	}
	for _, der := range cert.Certificate {
		credential.Cert += string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	}
	key, err := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	credential.Key = string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
	return credential, err
}

// An authentication is what client-go adds to a request and to its connection.
type authentication struct {
	header  http.Header
	getCert func() (*tls.Certificate, error)
}

// simulateRequest passes a request through client-go's authenticator, and answers it with status instead of sending it.
// The authenticator runs the plugin beforehand if it has no valid credential, and afterwards if the status is 401.
func (p *CredentialPlugin) simulateRequest(ctx context.Context, status int) (authentication, error) {
	var config transport.Config
	if err := p.authenticator.UpdateTransportConfig(&config); err != nil {
		return authentication{}, err
	}
	req := &http.Request{Header: http.Header{}}
	done := make(chan error, 1)
	go func() { // client-go runs the plugin without a context.
		_, err := config.WrapTransport(fixedStatus(status)).RoundTrip(req) //nolint:bodyclose // it has no body
		done <- err
	}()
	select {
	case err := <-done:
		return authentication{header: req.Header, getCert: config.TLS.GetCertHolder.GetCert}, p.explain(err)
	case <-ctx.Done():
		return authentication{}, fmt.Errorf("the credential plugin %s has not ended: %w", p.command, context.Cause(ctx))
	}
}

// explain gives the plugin's failure a problem.Reason. It keeps nil.
func (p *CredentialPlugin) explain(err error) error {
	if err == nil {
		return nil
	}
	text := strings.TrimPrefix(err.Error(), "getting credentials: ")
	if strings.HasPrefix(text, "decoding stdout") { // The decoder's error may quote the output, and so a token.
		text = "its output is not an ExecCredential of the apiVersion that the kubeconfig names"
	}
	if strings.Contains(text, "not allowed: policy set to") || strings.Contains(text, "not permitted by") {
		return problem.Errorf(problem.CredentialPluginDenied, "the kubeconfig's credential %s", text)
	}
	return problem.Errorf(problem.CredentialPluginFailed, "the credential plugin %s failed: %s", p.command, text)
}

// A fixedStatus answers every request with that status, and sends nothing.
type fixedStatus int

func (s fixedStatus) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: int(s), Body: http.NoBody}, nil
}
