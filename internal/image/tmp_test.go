package image

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

const alpineStep = "ADD alpine-minirootfs-3.22.1-x86_64.tar.gz / # buildkit"

// usesTmp judges an image that has one layer for each step, but for ENV and CMD. Its first layer is known to leave /tmp
// empty if its step is alpineStep, and is otherwise too large to be read.
func usesTmp(t *testing.T, steps []string, edits ...func(*platform)) bool {
	p := platform{ConfigFile: new(v1.ConfigFile)}
	alpine := must(layerOf().Digest())
	for _, step := range steps {
		isEmpty := strings.HasPrefix(step, "ENV ") || strings.HasPrefix(step, "CMD ")
		p.History = append(p.History, v1.History{CreatedBy: step, EmptyLayer: isEmpty})
		if step == alpineStep {
			p.layers = append(p.layers, v1.Descriptor{Digest: alpine})
		} else if !isEmpty {
			p.layers = append(p.layers, v1.Descriptor{Size: maxBaseLayer + 1})
		}
	}
	for _, edit := range edits {
		edit(&p)
	}
	resolver := NewResolver(Options{})
	resolver.layers.Add(alpine.String(), false)
	return resolver.usesTmp(t.Context(), nil, must(Parse("r.test/fn")).Remote().Context(), []platform{p})
}

func TestUsesTmp(t *testing.T) {
	const copyFunction = "COPY /usr/local/bin/function /usr/local/bin/function # buildkit"
	for name, c := range map[string]struct{ got, want bool }{
		"the catalog":           {got: usesTmp(t, []string{alpineStep, `CMD ["/bin/sh"]`, copyFunction}), want: false},
		"the classic builder":   {got: usesTmp(t, []string{"/bin/sh -c #(nop) COPY file:0a1b in /function "}), want: false},
		"a large base":          {got: usesTmp(t, []string{"/bin/sh -c #(nop) ADD file:0a in / ", `CMD ["/bin/sh"]`}), want: true},
		"a copy through a link": {got: usesTmp(t, []string{"COPY link /app", "COPY rules /app/link/"}), want: true},
		"a base that is not":    {got: usesTmp(t, []string{copyFunction, alpineStep}), want: true},
		"no history":            {got: usesTmp(t, []string{copyFunction}, func(p *platform) { p.History = nil }), want: true},
		"a layer without a step": {
			got:  usesTmp(t, []string{copyFunction}, func(p *platform) { p.layers = append(p.layers, v1.Descriptor{}) }),
			want: true,
		},
		"a working directory": {
			got:  usesTmp(t, []string{copyFunction}, func(p *platform) { p.Config.WorkingDir = "/tmp/work" }),
			want: true,
		},
	} {
		if c.got != c.want {
			t.Errorf("%s: got %t, want %t", name, c.got, c.want)
		}
	}
}

func TestOneDoubtfulStepMeansThatTmpMayHaveFiles(t *testing.T) {
	harmless := []string{
		"COPY fn /usr/local/bin/function # buildkit", "COPY --chown=1:1 a.tmp /tmpl/ # buildkit", "ADD rules.tgz /opt",
		"WORKDIR /work", "ENV TMPDIR=/tmp", `CMD ["fn"]`,
	}
	doubtful := []string{
		"", "RUN make install", "/bin/sh -c ./setup.sh", "RUN /bin/sh -c true\nCOPY a /b", "bazel build //:image",
		"COPY rootfs/ / # buildkit", "COPY . . # buildkit", "COPY a /srv/.. # buildkit", "COPY a //", "COPY a $DEST",
		"COPY a /${DIR}", "COPY keys /tmp/sops/age/ # buildkit", "COPY a /srv/../tmp", "COPY a /tmp/my /dir",
		"ADD rootfs.tar.gz / # buildkit", "WORKDIR /tmp/work",
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 50 {
		var steps []string
		for _, i := range random.Perm(len(harmless))[:random.IntN(len(harmless)+1)] {
			steps = append(steps, harmless[i])
		}
		if usesTmp(t, slices.Concat([]string{alpineStep}, steps)) {
			t.Fatalf("%q cannot write to /tmp", steps)
		}
		for _, step := range doubtful {
			mixed := slices.Insert(slices.Clone(steps), random.IntN(len(steps)+1), step)
			if !usesTmp(t, mixed) {
				t.Fatalf("%q can write to /tmp", mixed)
			}
		}
	}
}

// layerOf returns a layer with these entries. Each is a directory/, a "link -> target", or a file.
func layerOf(entries ...string) v1.Layer {
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipper)
	for _, entry := range entries {
		header := &tar.Header{Name: entry}
		if name, target, isLink := strings.Cut(entry, " -> "); isLink {
			header = &tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}
		}
		must(0, archive.WriteHeader(header))
	}
	must(0, errors.Join(archive.Close(), zipper.Close()))
	return static.NewLayer(packed.Bytes(), types.DockerLayer)
}

// pushOnBase pushes an image whose history is like that of the catalog's.
func pushOnBase(name string, base v1.Layer) Request {
	ref := must(Parse(name))
	must(0, remote.Write(ref.Remote(), must(mutate.Append(empty.Image,
		mutate.Addendum{Layer: base, History: v1.History{CreatedBy: alpineStep}},
		mutate.Addendum{Layer: layerOf(name), History: v1.History{CreatedBy: "COPY fn /usr/local/bin/function"}},
	))))
	return Request{Image: ref}
}

func TestABaseLayerIsJudgedByItsContent(t *testing.T) {
	harmless := []string{
		"./", "tmp/", "./tmp/", "var/tmp/a", "tmpl/a", "etc/a.tmp", "bin/mktemp -> /bin/busybox", "var/run -> ../run",
	}
	harmful := []string{
		"tmp/rules", "./tmp/.hidden", "/tmp/dir/", "var/../tmp/a", "tmp -> var/scratch", "tmp",
		"usr/local/bin -> /tmp", "usr/local -> ../tmp/local", "usr/local/bin -> /", "usr/local/bin -> ../..", "usr -> ./",
	}
	host := serve(t, v1.Config{}, nil)
	resolver := NewResolver(Options{})
	random := rand.New(rand.NewPCG(3, 4))
	for _, entry := range harmful {
		var entries []string
		for _, i := range random.Perm(len(harmless))[:random.IntN(len(harmless)+1)] {
			entries = append(entries, harmless[i])
		}
		if must(resolver.Resolve(t.Context(), pushOnBase(host+"/fn:v1", layerOf(entries...)))).UsesTmp {
			t.Errorf("%q leave /tmp empty", entries)
		}
		entries = slices.Insert(entries, random.IntN(len(entries)+1), entry)
		if !must(resolver.Resolve(t.Context(), pushOnBase(host+"/fn:v1", layerOf(entries...)))).UsesTmp {
			t.Errorf("%q can put files into /tmp", entries)
		}
	}
}

func TestABaseLayerThatCannotBeReadMayHaveFiles(t *testing.T) {
	base := layerOf("tmp/", "etc/passwd")
	for name, answer := range map[string]func(http.ResponseWriter){
		"an error":      func(w http.ResponseWriter) { w.WriteHeader(http.StatusTeapot) },
		"no content":    func(http.ResponseWriter) {},
		"other content": func(w http.ResponseWriter) { must(io.Copy(w, must(layerOf("tmp/").Compressed()))) },
	} {
		t.Run(name, func(t *testing.T) {
			host := serve(t, v1.Config{}, func(w http.ResponseWriter, r *http.Request) bool {
				isDownload := r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, must(base.Digest()).Hex)
				if isDownload {
					answer(w)
				}
				return !isDownload
			})
			if !must(NewResolver(Options{}).Resolve(t.Context(), pushOnBase(host+"/fn:v1", base))).UsesTmp {
				t.Error("/tmp was taken to be empty")
			}
		})
	}
}

func TestABaseLayerIsDownloadedOnce(t *testing.T) {
	// The archive's padding makes this layer larger than any manifest may be.
	base := static.NewLayer(make([]byte, maxBody+1024), types.DockerUncompressedLayer)
	var downloads atomic.Int32
	host := serve(t, v1.Config{}, func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, must(base.Digest()).Hex) {
			downloads.Add(1)
		}
		return true
	})
	server := NewResolver(Options{})
	plugin := Options{CacheDir: filepath.Join(t.TempDir(), "layers")}
	for i, c := range []struct {
		resolver *Resolver
		want     int32
	}{{resolver: server, want: 1}, {resolver: server}, {resolver: NewResolver(plugin), want: 1}, {resolver: NewResolver(plugin)}} {
		config := must(c.resolver.Resolve(t.Context(), pushOnBase(fmt.Sprintf("%s/fn%d:v1", host, i), base)))
		if got := downloads.Swap(0); got != c.want || config.UsesTmp {
			t.Errorf("lookup %d: %d downloads, and UsesTmp is %t", i, got, config.UsesTmp)
		}
	}
}
