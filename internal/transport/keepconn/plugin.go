package keepconn

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/term"
	clientauth "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// minLoginLife keeps a plugin whose credentials arrive expired, as with a wrong clock, from being run for each request.
const minLoginLife = 2 * time.Second

// A credentialPlugin is a kubeconfig's exec entry. It is run here because client-go does not tell when its answer expires.
type credentialPlugin struct {
	config  *clientcmdapi.ExecConfig
	path    string
	cluster *clientauth.Cluster
}

// pluginOf returns nil if the user has none, or has a credential that client-go would prefer.
func pluginOf(config *rest.Config, a access) (*credentialPlugin, error) {
	if config.ExecProvider == nil || a.Credential != (credential{}) || a.Username != "" {
		return nil, nil
	}
	p := &credentialPlugin{config: config.ExecProvider}
	p.path, _ = exec.LookPath(p.config.Command) // the run reports it
	if !p.config.ProvideClusterInfo {
		return p, nil
	}
	cluster, err := rest.ConfigToExecCluster(config)
	if err != nil {
		return nil, err
	}
	p.cluster = new(clientauth.Cluster)
	return p, clientauth.Convert_clientauthentication_Cluster_To_v1_Cluster(cluster, p.cluster, nil)
}

// logIn returns the access with a new credential.
func (p *credentialPlugin) logIn(ctx context.Context, a access) (access, error) {
	status, err := p.run(ctx)
	if err != nil {
		return access{}, problem.Errorf(problem.LoginFailed, "the login with %s failed: %w", p.config.Command, err)
	}
	a.Credential = credential{Token: status.Token, Cert: status.ClientCertificateData, Key: status.ClientKeyData}
	a.Expires = time.Time{}
	if status.ExpirationTimestamp != nil {
		a.Expires = time.Now().Add(max(time.Until(status.ExpirationTimestamp.Time), minLoginLife))
	}
	return a, nil
}

func (p *credentialPlugin) run(ctx context.Context) (*clientauth.ExecCredentialStatus, error) {
	mode := p.config.InteractiveMode
	isInteractive := mode != clientcmdapi.NeverExecInteractiveMode && term.IsTerminal(int(os.Stdin.Fd()))
	if mode == clientcmdapi.AlwaysExecInteractiveMode && !isInteractive {
		return nil, errors.New("it needs a terminal, and standard input is none")
	}
	// v1beta1 has the same fields.
	request := clientauth.ExecCredential{Spec: clientauth.ExecCredentialSpec{Cluster: p.cluster, Interactive: isInteractive}}
	request.APIVersion = p.config.APIVersion
	request.Kind = "ExecCredential"
	info, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, p.config.Command, p.config.Args...)
	cmd.Env = os.Environ()
	for _, variable := range p.config.Env {
		cmd.Env = append(cmd.Env, variable.Name+"="+variable.Value)
	}
	cmd.Env = append(cmd.Env, "KUBERNETES_EXEC_INFO="+string(info))
	cmd.Stderr = os.Stderr
	cmd.WaitDelay = time.Second // a browser that it opened may hold its stdout
	if isInteractive {
		cmd.Stdin = os.Stdin
	}
	out, err := cmd.Output()
	if errors.Is(err, exec.ErrNotFound) {
		return nil, errors.New(strings.TrimSpace(err.Error() + "\n" + p.config.InstallHint))
	}
	if err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return nil, err
	}
	return p.parse(out)
}

func (p *credentialPlugin) parse(out []byte) (*clientauth.ExecCredentialStatus, error) {
	var answer clientauth.ExecCredential
	if err := yaml.Unmarshal(out, &answer); err != nil {
		return nil, errors.New("its output is not an ExecCredential") // the parser's error might quote a secret
	}
	status := answer.Status
	switch {
	case answer.APIVersion != p.config.APIVersion:
		return nil, fmt.Errorf("it answered with the apiVersion %q, and the kubeconfig names %q",
			answer.APIVersion, p.config.APIVersion)
	case status == nil || (status.Token == "" && status.ClientCertificateData == ""):
		return nil, errors.New("it gave neither a token nor a certificate")
	case (status.ClientCertificateData == "") != (status.ClientKeyData == ""):
		return nil, errors.New("it gave only one of a certificate and its key")
	}
	return status, nil
}
