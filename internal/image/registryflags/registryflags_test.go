package registryflags_test

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/image/registryflags"
)

func parseAsServer(t *testing.T, args ...string) *registryflags.Flags {
	t.Helper()
	f := new(registryflags.Flags)
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	f.AddToServer(flags)
	if err := flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	return f
}

func TestServerOptions(t *testing.T) {
	server := parseAsServer(t,
		"--allowed-images=a.test/*", "--allowed-images=b.test/fn", "--plain-http=c.test", "--allow-registry-network=127.0.0.0/8",
		"--cloud-credentials", "-registry-mirror", "a.test=http://m.test, b.test=n.test")
	options, allowed, err := server.ServerOptions()
	if err != nil || !server.CloudCredentials || options.Transport == nil {
		t.Fatalf("got %+v, %+v and the error %v", server, options, err)
	}
	want := image.Options{
		PlainHTTP: []string{"c.test"},
		Mirrors:   []image.Mirror{{From: "a.test", To: "m.test", PlainHTTP: true}, {From: "b.test", To: "n.test"}},
	}
	if diff := cmp.Diff(want, options, cmpopts.IgnoreFields(want, "Transport")); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if diff := cmp.Diff(image.Allowlist{"a.test/*", "b.test/fn"}, allowed); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestBadValuesNameTheirFlag(t *testing.T) {
	notPEM := filepath.Join(t.TempDir(), "ca.crt")
	if err := os.WriteFile(notPEM, []byte("text"), 0o600); err != nil {
		t.Fatal(err)
	}
	for name, arg := range map[string]string{
		"an empty allowlist":  "--allowed-images=",
		"an allowed tag":      "--allowed-images=a.test/fn:v1",
		"a network with none": "--allow-registry-network=127.0.0.1",
		"half a mirror":       "--registry-mirror=a.test",
		"a missing CA":        "--registry-ca-file=" + notPEM + ".missing",
		"a CA that is none":   "--registry-ca-file=" + notPEM,
	} {
		t.Run(name, func(t *testing.T) {
			flagName, _, _ := strings.Cut(arg, "=")
			if _, _, err := parseAsServer(t, arg).ServerOptions(); err == nil || !strings.HasPrefix(err.Error(), flagName+": ") {
				t.Errorf("got %v", err)
			}
		})
	}
}
