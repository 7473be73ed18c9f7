package keepconn

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	clientauth "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubectl-fnrunner/fnrunner/internal/testcluster"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

const execVersion = "client.authentication.k8s.io/v1"

// TestMain also lets this binary be the background process.
func TestMain(m *testing.M) {
	if len(os.Args) != 3 || os.Args[1] != ServeCommand {
		testcluster.Main(m)
		return
	}
	if err := Serve(context.Background(), os.Args[2]); err != nil {
		os.Exit(1)
	}
}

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

// command joins and gets credentials, as one command does.
func command(t *testing.T, config *rest.Config) (*Client, corev1client.CoreV1Interface) {
	t.Helper()
	c, err := Join(t.Context(), Options{Config: config})
	must(t, err)
	t.Cleanup(c.Close)
	must(t, c.Authenticate(t.Context()))
	return c, corev1client.NewForConfigOrDie(c.Config())
}

// withPlugin moves the config's certificate into a credential plugin, and returns a count of that plugin's runs.
func withPlugin(t *testing.T, config *rest.Config) (runs func() int) {
	dir := t.TempDir()
	status := clientauth.ExecCredentialStatus{ClientCertificateData: string(config.CertData), ClientKeyData: string(config.KeyData)}
	kind := metav1.TypeMeta{APIVersion: execVersion, Kind: "ExecCredential"}
	text, err := json.Marshal(clientauth.ExecCredential{TypeMeta: kind, Status: &status})
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "answer"), text, 0o600))
	config.CertData = nil
	config.KeyData = nil
	config.ExecProvider = &clientcmdapi.ExecConfig{
		APIVersion:      execVersion,
		InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
		Command:         "sh",
		Args:            []string{"-c", `echo "$KUBERNETES_EXEC_INFO" >>"$DIR/log"; cat "$DIR/answer"`},
		Env:             []clientcmdapi.ExecEnvVar{{Name: "DIR", Value: dir}},
	}
	return func() int {
		log, _ := os.ReadFile(filepath.Join(dir, "log"))
		return strings.Count(string(log), `{"kind":"ExecCredential","apiVersion":"`+execVersion)
	}
}

func TestCommandsShareACredentialAndOutliveTheServer(t *testing.T) {
	_, namespace := testcluster.Namespace(t)
	config := testcluster.Config()
	runs := withPlugin(t, config)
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
	if runs() != 1 {
		t.Errorf("the plugin ran %d times", runs())
	}
}

// fakeAPI returns the address of a server that stands for the API server.
func fakeAPI(t *testing.T, handler http.HandlerFunc) string {
	api := httptest.NewServer(handler)
	t.Cleanup(api.Close)
	return api.URL
}

// get returns the status and the body of a GET.
func get(t *testing.T, c *Client, path string) string {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, c.base.Host+path, nil)
	must(t, err)
	resp, err := c.RoundTrip(req)
	must(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	must(t, err)
	return fmt.Sprint(resp.StatusCode, " ", string(body))
}

// tokenPlugin returns a config whose plugin gives the tokens 1, 2, 3 and so on, with more fields of their status.
func tokenPlugin(t *testing.T, host, fields string) *rest.Config {
	const script = `echo >>"$0"
printf '{"kind": "ExecCredential", "apiVersion": "` + execVersion + `", "status": {"token": "%d"%s}}' $(wc -l <"$0") "$1"`
	return &rest.Config{Host: host, ExecProvider: &clientcmdapi.ExecConfig{
		APIVersion:      execVersion,
		InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
		Command:         "sh",
		Args:            []string{"-c", script, filepath.Join(t.TempDir(), "runs"), fields},
	}}
}

func TestARefusedCredentialIsRenewedForAllCommands(t *testing.T) {
	var revoked atomic.Value
	api := fakeAPI(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == revoked.Load() {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, r.Header.Get("Authorization"))
	})
	share(t)
	config := tokenPlugin(t, api, "")
	first, _ := command(t, config)
	second, _ := command(t, config)
	got := []string{get(t, first, "/"), get(t, second, "/")}

	revoked.Store("Bearer 1")
	got = append(got, get(t, first, "/"))
	must(t, first.Authenticate(t.Context()))
	got = append(got, get(t, first, "/"), get(t, second, "/"))

	revoked.Store("Bearer 2")
	_, _ = first.Route(dial.Endpoint{Namespace: "n", Pod: "p"}, "uid").Open(t.Context()) // The fake has no port-forward.
	got = append(got, get(t, second, "/"))

	want := "200 Bearer 1, 200 Bearer 1, 401 Bearer 1, 200 Bearer 2, 200 Bearer 2, 200 Bearer 3"
	if strings.Join(got, ", ") != want {
		t.Errorf("got %q", got)
	}
}

func TestAnExpiredCredentialIsRenewedByTheNextCommand(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for a credential to expire")
	}
	api := fakeAPI(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("Authorization")) })
	share(t)
	config := tokenPlugin(t, api, `, "expirationTimestamp": "2000-01-01T00:00:00Z"`)
	begun := time.Now()
	first, _ := command(t, config)
	old := get(t, first, "/")
	testcluster.Await(t, "a new token", func() bool {
		next, _ := command(t, config)
		defer next.Close()
		return get(t, next, "/") != old
	})
	if took := time.Since(begun); took < minCredentialLife {
		t.Errorf("the token was replaced after %s", took)
	}
}

func TestAStalledLinkIsReplaced(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for a timeout")
	}
	// The first two requests get no answer, as after a change of network. The server's own list of pods does not count.
	var stalls atomic.Int32
	api := fakeAPI(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/api/v1/pods" && stalls.Add(1) <= 2 { // These are the command's request and the server's check.
			<-r.Context().Done()
		}
		fmt.Fprint(w, "hello")
	})
	share(t)
	c, _ := command(t, &rest.Config{Host: api})
	if got := get(t, c, "/"); got != "200 hello" || c.server.isAlive() {
		t.Errorf("got %q, through the server: %t", got, c.server.isAlive())
	}
	next, _ := command(t, &rest.Config{Host: api})
	if got := get(t, next, "/"); got != "200 hello" || !next.server.isAlive() {
		t.Errorf("the next command got %q, through the server: %t", got, next.server.isAlive())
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
	client := &kube.Client{Authenticate: c.Authenticate}
	_, err := kube.RetryThroughOutage(t.Context(), client, func(ctx context.Context) ([]byte, error) {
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
		plugin := &clientcmdapi.ExecConfig{APIVersion: execVersion, Command: "get-token"}
		config := &rest.Config{Host: "https://cluster.example", ExecProvider: plugin}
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
