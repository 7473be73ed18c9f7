package cloudauth_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/kubectl-fnrunner/fnrunner/internal/image/cloudauth"
)

func TestIdentityGoesOnlyToItsOwnCloud(t *testing.T) {
	metadata := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"access_token": "workload", "expires_in": 3600, "token_type": "Bearer"}`)
	}))
	defer metadata.Close()
	t.Setenv("HOME", t.TempDir())
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", "")
	t.Setenv("GCE_METADATA_HOST", metadata.Listener.Addr().String())
	for host, want := range map[string]string{"europe-docker.pkg.dev": "workload", "pkg.dev.example.test": ""} {
		registry, _ := name.NewRegistry(host)
		authenticator, err := cloudauth.Keychain().Resolve(registry)
		if err != nil {
			t.Fatal(err)
		}
		if login, err := authenticator.Authorization(); err != nil || login.Password != want {
			t.Errorf("%s: got %+v, %v", host, login, err)
		}
	}
}
