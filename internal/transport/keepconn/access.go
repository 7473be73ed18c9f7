package keepconn

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// An Identity names the kubeconfig, context and fnrunner version that a connection belongs to.
type Identity struct {
	Kubeconfig string
	Context    string
	Version    string
}

// An access is a rest.Config in a form that can be sent to the server: it refers to no file and no credential plugin.
type access struct {
	Host string
	// TLS says how the server is verified. The client's certificate is in Credential.
	TLS                rest.TLSClientConfig
	Proxy              string
	DisableCompression bool
	UserAgent          string
	Impersonate        rest.ImpersonationConfig
	Username           string
	Password           string
	Credential         kube.Credential
	// Expires is zero if the Credential is good until it is refused.
	Expires time.Time
}

func accessOf(config *rest.Config) (access, error) {
	if config.AuthProvider != nil {
		return access{}, errors.New("the kubeconfig's user has an auth-provider; use an exec credential plugin")
	}
	config = rest.CopyConfig(config)
	if err := rest.LoadTLSFiles(config); err != nil {
		return access{}, err
	}
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return access{}, err
	}
	proxy, err := proxyFor(config, server)
	if err != nil {
		return access{}, err
	}
	return access{
		Host:               server.String(),
		TLS:                rest.TLSClientConfig{ServerName: config.ServerName, CAData: config.CAData, Insecure: config.Insecure},
		Proxy:              proxy,
		DisableCompression: config.DisableCompression,
		UserAgent:          config.UserAgent,
		Impersonate:        config.Impersonate,
		Username:           config.Username,
		Password:           config.Password,
		Credential:         kube.Credential{Token: config.BearerToken, Cert: string(config.CertData), Key: string(config.KeyData)},
	}, nil
}

// proxyFor returns the URL of the proxy to use, or "". The command chooses it, because the server's environment may differ.
func proxyFor(config *rest.Config, server *url.URL) (string, error) {
	choose := config.Proxy
	if choose == nil {
		choose = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	proxy, err := choose(&http.Request{URL: server})
	if err != nil || proxy == nil {
		return "", err
	}
	return proxy.String(), nil
}

func (a access) isExpired() bool { return !a.Expires.IsZero() && time.Now().After(a.Expires) }

func (a access) restConfig() *rest.Config {
	config := &rest.Config{
		Host:               a.Host,
		TLSClientConfig:    a.TLS,
		UserAgent:          a.UserAgent,
		DisableCompression: a.DisableCompression,
		Impersonate:        a.Impersonate,
		Username:           a.Username,
		Password:           a.Password,
		BearerToken:        a.Credential.Token,
		Dial:               kube.Dial,
		QPS:                -1, // Each command has its own rate limit.
	}
	config.CertData = []byte(a.Credential.Cert)
	config.KeyData = []byte(a.Credential.Key)
	config.Proxy = func(*http.Request) (*url.URL, error) {
		if a.Proxy == "" {
			return nil, nil
		}
		return url.Parse(a.Proxy)
	}
	return config
}

// keyOf returns the key under which commands share an upstream. It differs for any two commands
// that might not be the same user of the same cluster. The plugin is nil if none is used.
func keyOf(identity Identity, a access, plugin *clientcmdapi.ExecConfig) string {
	hash := sha256.New()
	fmt.Fprintf(hash, "%q", identity)
	_ = json.NewEncoder(hash).Encode(a) // An access always encodes.
	if plugin != nil {
		path, _ := exec.LookPath(plugin.Command) // Running the plugin reports a missing one.
		fmt.Fprintf(hash, "%q %q %q %q %q", path, plugin.Args, plugin.Env, plugin.PluginPolicy, pluginEnvironment())
	}
	return fmt.Sprintf("%.10x", hash.Sum(nil))
}

// volatileVariables lists prefixes of variables that differ between commands, terminals or CI steps, and select no account.
var volatileVariables = []string{
	"_=", "PWD=", "OLDPWD=", "SHLVL=", "PATH=", "COLUMNS=", "LINES=", "TERM", "ITERM_", "WINDOWID=", "TMUX", "SSH_TTY=",
	"GPG_TTY=", "MAKEFLAGS=", "MAKELEVEL=", "MFLAGS=", "MAKE_TERM", "FNRUNNER_", "KPT_", "KRM_", "HELM_", "KUBECONFIG=",
	"KUBECTL_", "KUSTOMIZE_", "LOG_TO_STDERR=", "STRUCTURED_RESULTS=", "GITHUB_ACTION", "GITHUB_ENV=", "GITHUB_OUTPUT=",
	"GITHUB_PATH=", "GITHUB_STATE=", "GITHUB_STEP_SUMMARY=",
}

// pluginEnvironment returns all variables but the volatile ones. Any of them may select a plugin's account, as AWS_PROFILE does.
func pluginEnvironment() []string {
	kept := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return slices.ContainsFunc(volatileVariables, func(prefix string) bool { return strings.HasPrefix(variable, prefix) })
	})
	slices.Sort(kept)
	return kept
}
