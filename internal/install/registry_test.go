package install_test

import (
	"fmt"
	"testing"

	"github.com/kubectl-fnrunner/fnrunner/internal/install"
)

func TestHosting(t *testing.T) {
	for want, hosting := range map[string]install.Hosting{
		"localhost:5001 []": {},
		"localhost:5001 [localhost:5001=http://kind-registry:5000]": {Host: "localhost:5001",
			HostFromClusterNetwork: "kind-registry:5000"},
		"k3d-r:5000 [localhost:5001=http://k3d-r:5000 k3d-r:5000=http://k3d-r:5000]": {
			Host: "localhost:5001", HostFromContainerRuntime: "k3d-r:5000", HostFromClusterNetwork: "k3d-r:5000",
		},
	} {
		if got := fmt.Sprint(hosting.ForNodes("localhost:5001"), " ", hosting.Mirrors()); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
