package keepconn

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	clientauth "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubectl-fnrunner/fnrunner/internal/testcluster"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

const execVersion = "client.authentication.k8s.io/v1"

func TestMain(m *testing.M) { testcluster.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func share(t *testing.T) (end func()) {
	socket, end, err := Share(t.Context())
	must(t, err)
	t.Cleanup(end)
	t.Setenv(SharedVariable, socket)
	return end
}

// command joins and logs in, as one command does.
func command(t *testing.T, config *rest.Config) (*Client, corev1client.CoreV1Interface) {
	t.Helper()
	c, err := Join(t.Context(), Options{Config: config})
	must(t, err)
	t.Cleanup(c.Close)
	must(t, c.Login(t.Context()))
	return c, corev1client.NewForConfigOrDie(c.Config())
}

// withPlugin moves the config's certificate into a credential plugin, and returns a count of that plugin's runs.
func withPlugin(t *testing.T, config *rest.Config) (logins func() int) {
	dir := t.TempDir()
	status := clientauth.ExecCredentialStatus{ClientCertificateData: string(config.CertData), ClientKeyData: string(config.KeyData)}
	text, err := json.Marshal(clientauth.ExecCredential{TypeMeta: metav1.TypeMeta{APIVersion: execVersion}, Status: &status})
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "answer"), text, 0o600))
	config.CertData = nil
	config.KeyData = nil
	config.ExecProvider = &clientcmdapi.ExecConfig{
		APIVersion: execVersion,
		Command:    "sh",
		Args:       []string{"-c", `echo "$KUBERNETES_EXEC_INFO" >>"$DIR/log"; cat "$DIR/answer"`},
		Env:        []clientcmdapi.ExecEnvVar{{Name: "DIR", Value: dir}},
	}
	return func() int {
		log, _ := os.ReadFile(filepath.Join(dir, "log"))
		return strings.Count(string(log), `{"kind":"ExecCredential","apiVersion":"`+execVersion)
	}
}

func TestCommandsShareALoginAndOutliveTheServer(t *testing.T) {
	_, namespace := testcluster.Namespace(t)
	config := testcluster.Config()
	logins := withPlugin(t, config)
	end := share(t)
	clients := make([]corev1client.CoreV1Interface, 8)
	var all sync.WaitGroup
	for i := range clients {
		all.Go(func() { _, clients[i] = command(t, config) })
	}
	all.Wait()
	for i, core := range clients {
		if i == len(clients)/2 {
			end()
		}
		created := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "c-"}}
		_, err := core.ConfigMaps(namespace).Create(t.Context(), created, metav1.CreateOptions{})
		must(t, err)
	}
	if logins() != 1 {
		t.Errorf("there were %d logins", logins())
	}
}

func TestRotatedTokenIsReadAgain(t *testing.T) {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer new" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer api.Close()
	share(t)
	file := filepath.Join(t.TempDir(), "token")
	must(t, os.WriteFile(file, []byte("old"), 0o600))
	c, core := command(t, &rest.Config{Host: api.URL, BearerToken: "old", BearerTokenFile: file})
	must(t, os.WriteFile(file, []byte("new\n"), 0o600))
	_, err := kube.RetryThroughOutage(t.Context(), &kube.Client{Login: c.Login}, func(ctx context.Context) ([]byte, error) {
		return core.RESTClient().Get().AbsPath("/api").DoRaw(ctx)
	})
	must(t, err)
}

func TestCachedReadFollowsItsObject(t *testing.T) {
	admin, namespace := testcluster.Namespace(t)
	share(t)
	// The API server gives each request an id, so an answer from memory repeats one.
	read := func() (value, id string) {
		c, _ := command(t, testcluster.Config())
		defer c.Close()
		c.UseCache()
		config := c.Config()
		config.Wrap(func(next http.RoundTripper) http.RoundTripper { return idRecorder{next, &id} })
		found, err := corev1client.NewForConfigOrDie(config).ConfigMaps(namespace).Get(t.Context(), "c", metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return "absent", id
		}
		must(t, err)
		return found.Data["key"], id
	}
	awaitCached := func(want string) {
		testcluster.Await(t, fmt.Sprintf("%q from memory", want), func() bool {
			value, first := read()
			_, second := read()
			return value == want && first == second && first != ""
		})
	}
	maps := admin.CoreV1().ConfigMaps(namespace)
	with := func(value string) *corev1.ConfigMap {
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "c"}, Data: map[string]string{"key": value}}
	}
	awaitCached("absent")
	_, err := maps.Create(t.Context(), with("one"), metav1.CreateOptions{})
	must(t, err)
	awaitCached("one")
	_, err = maps.Update(t.Context(), with("two"), metav1.UpdateOptions{})
	must(t, err)
	awaitCached("two")
	must(t, maps.Delete(t.Context(), "c", metav1.DeleteOptions{}))
	awaitCached("absent")
}

type idRecorder struct {
	next http.RoundTripper
	id   *string
}

func (r idRecorder) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := r.next.RoundTrip(req)
	if err == nil {
		*r.id = resp.Header.Get("Audit-Id")
	}
	return resp, err
}

func TestKeyTellsUsersApart(t *testing.T) {
	key := func(change func(*Options)) string {
		config := &rest.Config{Host: "https://cluster.example", ExecProvider: &clientcmdapi.ExecConfig{Command: "login"}}
		options := Options{Config: config}
		change(&options)
		c, err := newClient(options)
		must(t, err)
		return c.key
	}
	seen := map[string]string{key(func(*Options) {}): "none"}
	sameUser := key(func(o *Options) {
		o.Namespace = "other"
		t.Setenv("PWD", "/elsewhere")
	})
	if seen[sameUser] != "none" {
		t.Error("the namespace or the directory changes the key")
	}
	differs := func(name string, change func(*Options)) {
		if other, ok := seen[key(change)]; ok {
			t.Errorf("%s gives the key of %s", name, other)
		}
		seen[key(change)] = name
	}
	differs("kubeconfig", func(o *Options) { o.Identity.Kubeconfig = "x" })
	differs("context", func(o *Options) { o.Identity.Context = "x" })
	differs("version", func(o *Options) { o.Identity.Version = "x" })
	differs("server", func(o *Options) { o.Config.Host += ":6443" })
	differs("token", func(o *Options) { o.Config.BearerToken = "x" })
	differs("--as", func(o *Options) { o.Config.Impersonate.UserName = "x" })
	differs("--as-group", func(o *Options) { o.Config.Impersonate.Groups = []string{"x"} })
	differs("arguments", func(o *Options) { o.Config.ExecProvider.Args = []string{"x"} })
	differs("environment", func(*Options) { t.Setenv("AWS_PROFILE", "x") })
}

func TestBadLoginIsNamed(t *testing.T) {
	const start = `echo '{"apiVersion": "` + execVersion + `", "status": `
	for script, want := range map[string]string{
		"exit 3":                      "the login with sh failed: exit status 3",
		"echo secret":                 "its output is not an ExecCredential",
		`echo '{"apiVersion": "v0"}'`: `the apiVersion "v0"`,
		start + `{}}'`:                "neither a token nor a certificate",
		start + `{"clientCertificateData": "c"}}'`: "only one of a certificate and its key",
	} {
		p := credentialPlugin{config: &clientcmdapi.ExecConfig{APIVersion: execVersion, Command: "sh", Args: []string{"-c", script}}}
		if _, err := p.logIn(t.Context(), access{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", script, err, want)
		}
	}
}
