// Package testcluster gives tests a Kubernetes cluster that needs no root and no container runtime.
//
// The API server and etcd are real, and each test binary starts one pair. Each test gets a namespace of its own.
// A [Node] simulates the scheduler and the kubelet of one namespace: it runs each pod's real wrapper inside the
// test's process, and serves port-forward, attach and logs to the API server. A [Registry] is a real registry in
// memory, whose functions are shell scripts.
//
// No controller runs, so nothing makes a Deployment's pods or empties a deleted namespace.
// Tests that need a real container are in test/e2e.
package testcluster

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// waitLimit bounds every wait. It is far above what any wait takes on a busy machine.
const waitLimit = 2 * time.Minute

// binariesDir returns the directory that has etcd and kube-apiserver. By default it is where
// `test/cluster/cluster.sh tools` installs them.
func binariesDir() string {
	tools := cmp.Or(os.Getenv("CLUSTER_TOOLS"), "/var/tmp/fnrunner-tools")
	return cmp.Or(os.Getenv("KUBEBUILDER_ASSETS"), filepath.Join(tools, "bin"))
}

var environment = &envtest.Environment{
	BinaryAssetsDirectory:    binariesDir(),
	UseExistingCluster:       new(false),
	ControlPlaneStartTimeout: waitLimit,
	ControlPlaneStopTimeout:  waitLimit,
}

var start = sync.OnceValues(func() (kubernetes.Interface, error) {
	egressConfig, err := network.listen()
	if err != nil {
		return nil, err
	}
	environment.ControlPlane.GetAPIServer().Configure().Set("egress-selector-config-file", egressConfig)
	config, err := environment.Start()
	if err != nil {
		return nil, err
	}
	return kubernetes.NewForConfig(config)
})

// Main runs a package's tests, and then stops the API server if one of them has started it. Call it from TestMain.
func Main(m *testing.M) {
	m.Run()
	defer network.close()
	if environment.Config == nil {
		return
	}
	if err := environment.Stop(); err != nil {
		fmt.Fprintln(os.Stderr, "stopping the API server:", err)
	}
}

// Config returns the administrator's configuration. Call it after Client, Namespace or NewNode.
func Config() *rest.Config { return rest.CopyConfig(environment.Config) }

// Client starts the API server if it is not running yet, and returns the administrator's client.
// It skips the test under -short, and outside CI also if the binaries are missing.
func Client(t *testing.T) kubernetes.Interface {
	t.Helper()
	if testing.Short() {
		t.Skip("it needs an API server, which -short does not start")
	}
	_, err := os.Stat(filepath.Join(binariesDir(), "kube-apiserver"))
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip("it needs etcd and kube-apiserver: run `test/cluster/cluster.sh tools`, or set KUBEBUILDER_ASSETS")
	}
	client, err := start()
	if err != nil {
		t.Fatal("starting the API server: ", err)
	}
	return client
}

// Namespace returns the administrator's client, and a new namespace for the test.
func Namespace(t *testing.T) (kubernetes.Interface, string) {
	t.Helper()
	client := Client(t)
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	namespace, err := client.CoreV1().Namespaces().Create(t.Context(), namespace, metav1.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return client, namespace.Name
}

// Kubeconfig writes the administrator's kubeconfig, and returns its path. Its context is "test", in the given namespace.
func Kubeconfig(t *testing.T, namespace string) string {
	t.Helper()
	config := Config()
	file := clientcmdapi.NewConfig()
	file.Clusters["test"] = &clientcmdapi.Cluster{Server: config.Host, CertificateAuthorityData: config.CAData}
	file.AuthInfos["admin"] = &clientcmdapi.AuthInfo{ClientCertificateData: config.CertData, ClientKeyData: config.KeyData}
	file.Contexts["test"] = &clientcmdapi.Context{Cluster: "test", AuthInfo: "admin", Namespace: namespace}
	file.CurrentContext = "test"
	path := filepath.Join(t.TempDir(), "kubeconfig")
	if err := clientcmd.WriteToFile(*file, path); err != nil {
		t.Fatal(err)
	}
	return path
}

// Await waits until a condition holds, and fails the test if it never does.
func Await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	deadline := time.Now().Add(waitLimit)
	for !holds() {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting for ", what)
		}
		time.Sleep(20 * time.Millisecond)
	}
}
