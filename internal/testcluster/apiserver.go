// Package testcluster gives tests a real API server, and a stand-in for a node that runs
// each pod's real wrapper inside the test's process. It needs no root and no container runtime.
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
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// patience bounds every wait. It is far above what any takes on a busy machine.
const patience = 2 * time.Minute

// binaries is where test/cluster/cluster.sh installs etcd and kube-apiserver, unless a variable names another place.
func binaries() string {
	tools := cmp.Or(os.Getenv("CLUSTER_TOOLS"), "/var/tmp/fnrunner-tools")
	return cmp.Or(os.Getenv("KUBEBUILDER_ASSETS"), filepath.Join(tools, "bin"))
}

var environment = &envtest.Environment{
	BinaryAssetsDirectory:    binaries(),
	UseExistingCluster:       new(false),
	ControlPlaneStartTimeout: patience,
	ControlPlaneStopTimeout:  patience,
}

var start = sync.OnceValues(func() (kubernetes.Interface, error) {
	config, err := environment.Start()
	if err != nil {
		return nil, err
	}
	return kubernetes.NewForConfig(config)
})

// Main is a TestMain. It stops the API server, if a test has started it.
func Main(m *testing.M) {
	m.Run()
	if environment.Config == nil {
		return
	}
	if err := environment.Stop(); err != nil {
		fmt.Fprintln(os.Stderr, "stopping the API server:", err)
	}
}

// Config returns the administrator's, once Namespace has been called.
func Config() *rest.Config { return rest.CopyConfig(environment.Config) }

// Namespace returns a client, and a namespace of the test's own. Without the binaries it skips the test.
func Namespace(t *testing.T) (kubernetes.Interface, string) {
	t.Helper()
	if _, err := os.Stat(filepath.Join(binaries(), "kube-apiserver")); err != nil && os.Getenv("CI") != "true" {
		t.Skip("it needs etcd and kube-apiserver: run `test/cluster/cluster.sh tools`, or set KUBEBUILDER_ASSETS")
	}
	client, err := start()
	if err != nil {
		t.Fatal("starting the API server: ", err)
	}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	namespace, err = client.CoreV1().Namespaces().Create(t.Context(), namespace, metav1.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return client, namespace.Name
}

// Await fails the test if a condition does not come to hold.
func Await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for !holds() {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting for ", what)
		}
		time.Sleep(20 * time.Millisecond)
	}
}
