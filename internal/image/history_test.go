package image

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

const alpineStep = "ADD alpine-minirootfs-3.22.1-x86_64.tar.gz / # buildkit"

// builtBy returns the config of an image that has one layer for each step, but for ENV and CMD.
func builtBy(steps ...string) *v1.ConfigFile {
	file := new(v1.ConfigFile)
	for _, step := range steps {
		isEmpty := strings.HasPrefix(step, "ENV ") || strings.HasPrefix(step, "CMD ")
		file.History = append(file.History, v1.History{CreatedBy: step, EmptyLayer: isEmpty})
		if !isEmpty {
			file.RootFS.DiffIDs = append(file.RootFS.DiffIDs, v1.Hash{})
		}
	}
	return file
}

func TestUsesTmp(t *testing.T) {
	const copyFunction = "COPY /usr/local/bin/function /usr/local/bin/function # buildkit"
	withExtraLayer := builtBy(copyFunction)
	withExtraLayer.RootFS.DiffIDs = append(withExtraLayer.RootFS.DiffIDs, v1.Hash{})
	workingInTmp := builtBy(copyFunction)
	workingInTmp.Config.WorkingDir = "/tmp/work"
	for name, c := range map[string]struct {
		file *v1.ConfigFile
		want bool
	}{
		"the catalog":            {file: builtBy(alpineStep, `CMD ["/bin/sh"]`, copyFunction), want: false},
		"the older catalog":      {file: builtBy("/bin/sh -c #(nop) ADD file:0a in / ", `CMD ["/bin/sh"]`, copyFunction), want: false},
		"the classic builder":    {file: builtBy("/bin/sh -c #(nop) COPY file:0a1b in /function "), want: false},
		"an unknown base":        {file: builtBy("/bin/sh -c #(nop) ADD file:0a in / ", `CMD ["fn"]`), want: true},
		"no history":             {file: &v1.ConfigFile{RootFS: v1.RootFS{DiffIDs: []v1.Hash{{}}}}, want: true},
		"a layer without a step": {file: withExtraLayer, want: true},
		"a working directory":    {file: workingInTmp, want: true},
		"a copy through a link":  {file: builtBy("COPY link /app", "COPY rules /app/link/"), want: true},
		"Alpine's name, later":   {file: builtBy(copyFunction, alpineStep), want: true},
	} {
		t.Run(name, func(t *testing.T) {
			if got := usesTmp(c.file); got != c.want {
				t.Errorf("got %t, want %t", got, c.want)
			}
		})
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
		if usesTmp(builtBy(slices.Concat([]string{alpineStep}, steps)...)) {
			t.Fatalf("%q cannot write to /tmp", steps)
		}
		for _, step := range doubtful {
			mixed := slices.Insert(slices.Clone(steps), random.IntN(len(steps)+1), step)
			if !usesTmp(builtBy(mixed...)) {
				t.Fatalf("%q can write to /tmp", mixed)
			}
		}
	}
}
