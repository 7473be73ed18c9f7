package runner

import (
	"cmp"
	"net/http"
	"net/url"
	"os"
	"strings"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// A cluster holds the runner's clients for the API server.
type cluster struct {
	core    *kube.Client
	dynamic dynamic.Interface
	// ownNamespace is where the runner itself runs, and where --function-pod-template is read.
	ownNamespace string
}

// findCluster uses the kubeconfig, or else the pod's ServiceAccount. It makes no request.
func findCluster() (*cluster, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if err != nil {
		return nil, err
	}
	namespace, _ := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/namespace") // Only a pod has this file.
	return newCluster(config, cmp.Or(strings.TrimSpace(string(namespace)), "porch-system"))
}

func newCluster(config *rest.Config, ownNamespace string) (*cluster, error) {
	config.QPS = 100
	config.Burst = 200
	// Ignore the proxy variables, which are meant for registries.
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	core, err := kube.NewClient(config)
	if err != nil {
		return nil, err
	}
	dynamicClient, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &cluster{core: core, dynamic: dynamicClient, ownNamespace: ownNamespace}, nil
}
