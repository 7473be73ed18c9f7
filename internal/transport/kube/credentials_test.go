//go:build unix

package kube

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

const execVersion = "client.authentication.k8s.io/v1"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// configWithPlugin returns a config whose plugin is a script.
// In it, $RUN is the number of its run, and `answer STATUS` prints a credential.
func configWithPlugin(t *testing.T, script string) *rest.Config {
	const start = `echo >>"$0"; RUN=$(($(wc -l <"$0")))
answer() { printf '{"kind": "ExecCredential", "apiVersion": "` + execVersion + `", "status": %s}' "$1"; }
`
	return &rest.Config{Host: "https://cluster.test", ExecProvider: &clientcmdapi.ExecConfig{
		APIVersion:         execVersion,
		InteractiveMode:    clientcmdapi.NeverExecInteractiveMode,
		ProvideClusterInfo: true,
		Command:            "sh",
		Args:               []string{"-c", start + script, filepath.Join(t.TempDir(), "runs")},
	}}
}

func pluginOf(t *testing.T, script string) *CredentialPlugin {
	t.Helper()
	plugin, err := NewCredentialPlugin(configWithPlugin(t, script))
	must(t, err)
	return plugin
}

func TestExport(t *testing.T) {
	plugin := pluginOf(t, `answer "{\"token\": \"token-$RUN\", \"expirationTimestamp\": \"210$RUN-01-01T00:00:00Z\"}"`)
	for _, step := range []struct {
		name, refused, token string
		year                 int
	}{
		{name: "at first it runs the plugin", token: "token-1", year: 2101},
		{name: "then it keeps the credential", token: "token-1", year: 2101},
		{name: "also if another was refused", refused: "other", token: "token-1", year: 2101},
		{name: "but not if this one was", refused: "token-1", token: "token-2", year: 2102},
	} {
		t.Run(step.name, func(t *testing.T) {
			got, expiry, err := plugin.Export(t.Context(), Credential{Token: step.refused})
			must(t, err)
			if got != (Credential{Token: step.token}) || !expiry.Equal(time.Date(step.year, 1, 1, 0, 0, 0, 0, time.UTC)) {
				t.Errorf("got %+v until %s", got, expiry)
			}
		})
	}
}

func TestExportOfACertificateChain(t *testing.T) {
	chain, key, err := cert.GenerateSelfSignedCertKey("user", nil, nil)
	must(t, err)
	status, err := json.Marshal(map[string]string{"clientCertificateData": string(chain), "clientKeyData": string(key)})
	must(t, err)
	got, expiry, err := pluginOf(t, "answer '"+string(status)+"'").Export(t.Context(), Credential{})
	must(t, err)
	_, err = tls.X509KeyPair([]byte(got.Cert), []byte(got.Key))
	must(t, err)
	if got.Cert != string(chain) || got.Token != "" || !expiry.IsZero() {
		t.Errorf("got %+v until %s", got, expiry)
	}
}

func TestAFailedPluginIsNamedAndQuotesNoOutput(t *testing.T) {
	const notACredential = "its output is not an ExecCredential of the apiVersion that the kubeconfig names"
	for script, want := range map[string]string{
		"exit 3":                   "exec: executable sh failed with exit code 3",
		"echo secret":              notACredential,
		`echo '{"token": secret}'`: notACredential,
		"answer {}":                "exec plugin didn't return a token or cert/key pair",
	} {
		t.Run(script, func(t *testing.T) {
			_, _, err := pluginOf(t, script).Export(t.Context(), Credential{})
			if problem.ReasonOf(err) != problem.CredentialPluginFailed || err.Error() != "the credential plugin sh failed: "+want {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestAPluginCanBeInterrupted(t *testing.T) {
	release := filepath.Join(t.TempDir(), "release")
	plugin := pluginOf(t, fmt.Sprintf(`until [ -e %q ]; do sleep 0.05; done; answer '{"token": "t"}'`, release))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := plugin.Authenticate(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	must(t, os.WriteFile(release, nil, 0o600))
	must(t, plugin.Authenticate(t.Context()))
}

func TestAClientUsesTheCredentialOfItsPlugin(t *testing.T) {
	for name, c := range map[string]struct{ static, want string }{
		"the plugin runs once":        {want: "token-1"},
		"a static token wins over it": {static: "static", want: "static"},
	} {
		t.Run(name, func(t *testing.T) {
			api := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
				w.Header().Set("Content-Type", "application/json")
				if strings.HasSuffix(r.URL.Path, "/pods") {
					fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "PodList", "items": [{"metadata": {"name": %q}}]}`, token)
					return
				}
				fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": %q}}`, token)
			}))
			defer api.Close()
			config := configWithPlugin(t, `answer "{\"token\": \"token-$RUN\"}"`)
			config.Host = api.URL
			config.Insecure = true
			config.BearerToken = c.static
			client, err := NewClient(config)
			must(t, err)
			pod, err := client.GetPod(t.Context(), "n", "p")
			must(t, err)
			pods, err := client.ListPods(t.Context(), "n", "")
			must(t, err)
			if got := []string{pod.Name, pods[0].Name}; !reflect.DeepEqual(got, []string{c.want, c.want}) {
				t.Errorf("the server got the tokens %q", got)
			}
			if _, err := os.Stat(config.ExecProvider.Args[2]); (err == nil) != (c.static == "") {
				t.Errorf("the record of the plugin's runs: %v", err)
			}
		})
	}
}
