package image

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image/bundle"
)

func TestPlatforms(t *testing.T) {
	platform := func(architecture, user, cmd, file string) v1.Image {
		return must(bundle.Image(architecture, v1.Config{User: user, Cmd: []string{cmd}}, bundle.File{Path: file}))
	}
	amd64 := platform("amd64", "1000:0", "fn", "/bin/fn")
	host := serve(t, v1.Config{}, nil)
	for name, c := range map[string]struct {
		other        v1.Image
		architecture string
		want         Config
		wantErr      string
	}{
		"they agree": {
			other: platform("arm64", "7", "fn", "/fn"),
			want:  Config{Cmd: []string{"fn"}, Architectures: []string{"amd64", "arm64"}, NonRoot: true},
		},
		"one is root and fills tmp": {
			other: platform("arm64", "0", "fn", "/tmp/rules"),
			want:  Config{Cmd: []string{"fn"}, Architectures: []string{"amd64", "arm64"}, UsesTmp: true},
		},
		"they differ": {other: platform("arm64", "", "other", "/fn"), wantErr: "differ in ENTRYPOINT or CMD"},
		"one is chosen": {
			other:        platform("arm64", "app", "other", "/fn"),
			architecture: "arm64",
			want:         Config{Cmd: []string{"other"}, Architectures: []string{"arm64"}},
		},
		"none suits": {other: platform("arm64", "", "fn", "/fn"), architecture: "s390x", wantErr: "no image for linux/s390x"},
	} {
		t.Run(name, func(t *testing.T) {
			ref := must(Parse(host + "/multi:v1"))
			index := must(bundle.Index(amd64, c.other))
			must(0, remote.WriteIndex(ref.Remote(), index))
			got, err := NewResolver(Options{}).Resolve(t.Context(), Request{Image: ref, Architecture: c.architecture})
			if c.wantErr != "" {
				refused(t, err, c.wantErr)
				return
			}
			c.want.Digest = must(index.Digest()).String()
			if diff := cmp.Diff(c.want, must(got, err)); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestMirrors(t *testing.T) {
	var options Options
	for _, text := range []string{"a.test=m.test", "a.test/team=http://kind-registry/x", "localhost:5001=registry:5000"} {
		mirror := must(ParseMirror(text))
		if again := must(ParseMirror(mirror.String())); again != mirror {
			t.Errorf("%s is read back as %s", mirror, again)
		}
		options.Mirrors = append(options.Mirrors, mirror)
	}
	for written, want := range map[string]string{
		"a.test/fn:v1":         "https m.test/fn:v1",
		"a.test/team/fn":       "http kind-registry/x/fn:latest",
		"a.test/teams/fn:v1":   "https m.test/teams/fn:v1",
		"localhost:5001/fn:v1": "http registry:5000/fn:v1",
		"b.test/fn:v1":         "https b.test/fn:v1",
	} {
		t.Run(written, func(t *testing.T) {
			ref := options.mirrored(must(Parse(written)).Remote())
			if got := ref.Context().Scheme() + " " + ref.Name(); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		})
	}
}

func TestParsePullSecret(t *testing.T) {
	const entry = `{"r.test": {"username": "u"}}`
	for name, c := range map[string]struct {
		secretType corev1.SecretType
		key, text  string
		want       string
	}{
		"the current type": {corev1.SecretTypeDockerConfigJson, corev1.DockerConfigJsonKey, `{"auths": ` + entry + "}", "r.test u"},
		"the older type":   {corev1.SecretTypeDockercfg, corev1.DockerConfigKey, entry, "r.test u"},
		"another type":     {corev1.SecretTypeOpaque, corev1.DockerConfigKey, entry, "its type is not kubernetes.io/dockerconfigjson"},
		"not JSON":         {corev1.SecretTypeDockercfg, corev1.DockerConfigKey, "password", errNoDockerConfig.Error()},
	} {
		t.Run(name, func(t *testing.T) {
			credentials, err := ParsePullSecret(&corev1.Secret{Type: c.secretType, Data: map[string][]byte{c.key: []byte(c.text)}})
			got := fmt.Sprint(err)
			if err == nil {
				got = credentials[0].Scope + " " + credentials[0].Auth.Username
			}
			if got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}

func TestRefFacts(t *testing.T) {
	digest := fmt.Sprintf("@sha256:%064d", 1)
	running := must(Parse("docker.io/library/fn:latest" + digest))
	type facts struct {
		Qualified        string
		Floats, IsServed bool
	}
	for written, want := range map[string]facts{
		"fn":               {Qualified: "docker.io/library/fn", Floats: true, IsServed: true},
		"fn:v1.2":          {Qualified: "docker.io/library/fn:v1.2", Floats: true},
		"fn:v1.2.3":        {Qualified: "docker.io/library/fn:v1.2.3"},
		"fn:dev" + digest:  {Qualified: "docker.io/library/fn:dev" + digest, IsServed: true},
		"r.test/fn:latest": {Qualified: "r.test/fn:latest", Floats: true},
	} {
		t.Run(written, func(t *testing.T) {
			ref := must(Parse(written))
			if got := (facts{Qualified: ref.Qualified(), Floats: ref.Floats(), IsServed: ref.IsServedBy(running)}); got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
		})
	}
}

func TestOnlyArchitecturesWithAWrapperCostAPull(t *testing.T) {
	var pulls atomic.Int32
	host := serve(t, v1.Config{}, func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/manifests/") {
			pulls.Add(1)
		}
		return true
	})
	for name, c := range map[string]struct {
		has      []string
		selected string
		want     []string
	}{
		"an official image": {has: []string{"amd64", "arm64", "mips64le", "s390x"}, want: []string{"amd64", "arm64"}},
		"a node selector":   {has: []string{"amd64", "s390x"}, selected: "s390x", want: []string{"s390x"}},
		"no common one":     {has: []string{"mips64le", "s390x"}, want: []string{"mips64le", "s390x"}},
	} {
		t.Run(name, func(t *testing.T) {
			var images []v1.Image
			for _, architecture := range c.has {
				images = append(images, must(bundle.Image(architecture, v1.Config{})))
			}
			ref := must(Parse(host + "/multi:v1"))
			must(0, remote.WriteIndex(ref.Remote(), must(bundle.Index(images...))))
			pulls.Store(0)
			got := must(NewResolver(Options{}).Resolve(t.Context(), Request{Image: ref, Architecture: c.selected}))
			// One more request is for the index.
			if !cmp.Equal(got.Architectures, c.want) || int(pulls.Load()) != len(c.want)+1 {
				t.Errorf("got %q after %d requests for manifests", got.Architectures, pulls.Load())
			}
		})
	}
}
