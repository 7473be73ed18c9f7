//go:build unix

package plugin_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/kubectl-fnrunner/fnrunner/internal/transport/keepconn"
)

// withCredentialPlugin enters a workspace whose kubeconfig runs the plugin get-token, which creates the file "ran".
// Its API server has no pods.
func withCredentialPlugin(t *testing.T) workspace {
	api := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"apiVersion": "v1", "kind": "PodList"}`)
	}))
	t.Cleanup(api.Close)
	bin := t.TempDir()
	w := enter(t, files{
		filepath.Join(bin, "get-token"): `#!/bin/sh
touch ran
echo '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "t"}}'`,
		"kubeconfig": fmt.Sprintf(`current-context: c
contexts: [{name: c, context: {cluster: c, user: c}}]
clusters: [{name: c, cluster: {server: %q, insecure-skip-tls-verify: true}}]
users: [{name: c, user: {exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: get-token, args: [%q]}}}]
`, api.URL, bin), // client-go shares a credential among equal commands, so each test's arguments differ.
	})
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	t.Setenv("KUBECONFIG", "kubeconfig")
	t.Setenv("HOME", t.TempDir())
	t.Setenv("KUBERC", "")
	t.Setenv("KUBECTL_KUBERC", "")
	return w
}

const (
	preference = "apiVersion: kubectl.config.k8s.io/v1beta1\nkind: Preference\n"
	denyAll    = preference + "credentialPluginPolicy: DenyAll\n"
	allowlist  = preference + "credentialPluginPolicy: Allowlist\ncredentialPluginAllowlist: "
)

func TestKubercDecidesWhetherACredentialPluginRuns(t *testing.T) {
	const runs, denied, unreadable = "Nothing to prune", "allow it in kubectl's kuberc", "correct it, or set KUBERC=off"
	for name, c := range map[string]struct{ kuberc, variable, value, want string }{
		"an empty file":            {want: runs},
		"no policy":                {kuberc: preference + "aliases: [{name: g, command: get}]", want: runs},
		"AllowAll":                 {kuberc: preference + "credentialPluginPolicy: AllowAll", want: runs},
		"DenyAll":                  {kuberc: denyAll, want: denied},
		"DenyAll as JSON":          {kuberc: `{"kind": "Preference", "credentialPluginPolicy": "DenyAll"}`, want: denied},
		"in a later document":      {kuberc: "# mine\n---\n" + preference + "---\n" + denyAll, want: denied},
		"listed":                   {kuberc: allowlist + "[{command: other}, {command: get-token}]", want: runs},
		"listed by name":           {kuberc: allowlist + "[{name: get-token}]", want: runs},
		"not listed":               {kuberc: allowlist + "[{command: sh}]", want: denied},
		"an empty list":            {kuberc: allowlist + "[]", want: unreadable},
		"a list with no policy":    {kuberc: preference + "credentialPluginAllowlist: [{command: sh}]", want: unreadable},
		"an unknown policy":        {kuberc: preference + "credentialPluginPolicy: Deny", want: unreadable},
		"broken YAML":              {kuberc: denyAll + "aliases: [", want: unreadable},
		"KUBERC names a file":      {variable: "KUBERC", value: "strict", want: denied},
		"KUBERC names no file":     {variable: "KUBERC", value: "absent", want: unreadable},
		"KUBERC is off":            {kuberc: denyAll, variable: "KUBERC", value: "off", want: runs},
		"kubectl's feature is off": {kuberc: denyAll, variable: "KUBECTL_KUBERC", value: "false", want: runs},
	} {
		t.Run(name, func(t *testing.T) {
			w := withCredentialPlugin(t)
			w.write(files{filepath.Join(os.Getenv("HOME"), ".kube/kuberc"): c.kuberc, "strict": denyAll})
			if c.variable != "" {
				t.Setenv(c.variable, c.value)
			}
			status := 1
			if c.want == runs {
				status = 0
			}
			w.says(status, c.want, "prune")
			_, err := os.Stat("ran")
			equal(t, err == nil, c.want == runs)
		})
	}
}

func TestKubercAlsoDeniesAKeptCredential(t *testing.T) {
	w := withCredentialPlugin(t)
	socket, end, err := keepconn.Share(t.Context())
	w.must(err)
	defer end()
	t.Setenv(keepconn.SharedVariable, socket)
	w.run(0, "prune")
	w.write(files{filepath.Join(os.Getenv("HOME"), ".kube/kuberc"): denyAll})
	w.says(1, "allow it in kubectl's kuberc", "prune")
}
