//go:build unix

package plugin_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/kubectl-fnrunner/fnrunner/plugin"
)

// An exchange is what a program printed, and its exit status.
type exchange struct {
	Stdout, Stderr string
	Status         int
}

// runAs runs the plugin under another program's name, which is the first argument.
func (w workspace) runAs(args ...string) exchange {
	w.Setenv("FNRUNNER_SHIM_STARTED", "") // The helm shim records its calls there, and each run is a new process.
	var out, errOut bytes.Buffer
	status := plugin.Run(w.Context(), genericiooptions.IOStreams{In: strings.NewReader(w.stdin), Out: &out, ErrOut: &errOut}, args)
	return exchange{Stdout: out.String(), Stderr: took.ReplaceAllString(errOut.String(), ""), Status: status}
}

func TestShimRunsACommandWithShimsAndSettings(t *testing.T) {
	const listShims = `ls "$(dirname "$(command -v docker)")"`
	for name, c := range map[string]struct {
		flags, script string
		want          exchange
	}{
		"the shims":     {script: listShims, want: exchange{Stdout: "docker\nnerdctl\npodman\n"}},
		"the helm shim": {flags: "--helm-pipeline p", script: listShims, want: exchange{Stdout: "docker\nhelm\nhelm.fnrunner\nnerdctl\npodman\n"}},
		"the settings": {
			flags:  "-v=4 -n ci --helm-pipeline p",
			script: `echo $FNRUNNER_VERBOSE $FNRUNNER_NAMESPACE ${FNRUNNER_HELM_PIPELINE#$PWD} ${KUBECONFIG#$PWD}`,
			want:   exchange{Stdout: "4 ci /p /absent\n"},
		},
		"the streams and the status": {script: "cat; echo note >&2; exit 7", want: exchange{Stdout: "input", Stderr: "note\n", Status: 7}},
		"a signal":                   {script: "kill $$", want: exchange{Status: 143}},
	} {
		t.Run(name, func(t *testing.T) {
			w := enter(t, nil)
			w.stdin = "input"
			t.Setenv("PATH", os.Getenv("PATH")) // The command changes it.
			args := strings.Fields("kubectl-fnrunner shim " + c.flags + " -- sh -c")
			equal(t, w.runAs(append(args, c.script)...), c.want)
			if _, err := os.Stat(filepath.SplitList(os.Getenv("PATH"))[0]); !os.IsNotExist(err) {
				t.Errorf("the shims' directory: got %v, want it gone", err)
			}
		})
	}
}

func TestShimInstallSavesItsFlags(t *testing.T) {
	w := enter(t, nil)
	w.says(1, "give either a command after --, or --install DIR", "shim")
	w.says(1, "give either a command after --, or --install DIR", "shim", "--install", "bin", "--", "true")
	w.run(0, "shim", "--install", "bin", "-v=4", "-n", "ci")
	equal(t, w.read("bin/fnrunner-shim.json"), `{
  "version": 1,
  "settings": {
    "FNRUNNER_NAMESPACE": "ci",
    "FNRUNNER_VERBOSE": "4"
  }
}
`)
}

func TestShimInstallDropsNoSettingSilently(t *testing.T) {
	w := enter(t, nil)
	w.run(0, "shim", "--install", "bin", "--helm-pipeline", "policy", "-n", "ci")
	saved := w.read("bin/fnrunner-shim.json")
	w.says(1, "installed with --helm, --helm-pipeline, --namespace, which this command would drop", "shim", "--install", "bin")
	w.says(1, "installed with --helm-pipeline, which", "shim", "--install", "bin", "--helm", "-n", "other")
	equal(t, w.read("bin/fnrunner-shim.json"), saved)

	w.run(0, "shim", "--install", "bin", "--helm=false", "--helm-pipeline=", "-n", "ci")
	_, err := os.Stat("bin/helm")
	equal(t, os.IsNotExist(err), true)
}

func TestShimRefusesAHelmThatIsNamedByItsPath(t *testing.T) {
	enter(t, nil).says(1, "./bin/helm would skip the pipelines", "shim", "--helm", "--", "./bin/helm", "template", "chart")
}

func TestTheDockerShimAnswersWithNoCluster(t *testing.T) {
	w := enter(t, nil)
	equal(t, w.runAs("/bin/podman", "version"), exchange{Stdout: "28.0.0\n"})
	equal(t, w.runAs("docker.exe", "image", "ls"), exchange{})
	equal(t, w.runAs("docker", "run"), exchange{Stderr: "error: fnrunner's docker shim: run needs an image\n", Status: 125})
}

func TestRunAndTheDockerShimAreFilters(t *testing.T) {
	w := enterCluster(t, nil)
	w.registry.Push("filter:v1.0.0", `[ "$0" = --help ] && exec printf usage; tr a c; echo "note $WORD" >&2; exit 7`)
	image := w.registry.Prefix() + "/filter:v1.0.0"
	w.stdin = "a\x00b"
	want := exchange{Stdout: "c\x00b", Stderr: "note given\n", Status: 7}
	equal(t, w.runAs("kubectl-fnrunner", "run", image, "-e", "WORD=given"), want)
	equal(t, w.runAs("docker", "run", "--rm", "-i", "-e", "WORD=given", image), want)
	equal(t, len(w.node.List()), 1)

	t.Setenv("FNRUNNER_VERBOSE", "6")
	if got := w.runAs("docker", "run", image); !strings.Contains(got.Stderr, "Sending a request to the API server") {
		t.Errorf("the shim logged no request:\n%s", got.Stderr)
	}
	t.Setenv("FNRUNNER_VERBOSE", "")

	help := exchange{Stdout: "usage\n", Stderr: `Pods were created in the namespace "` + w.node.Namespace + `" of the context "test"` + "\n"}
	equal(t, w.runAs("docker", "run", image, "--help"), help)
	equal(t, w.runAs("kubectl-fnrunner", "doc", image), help)
}

func TestOutputWithNoDataCannotEmptyKptsPackage(t *testing.T) {
	const refusal = "error: the function wrote nothing, which kpt would take as an order to delete every file\n"
	w := enterCluster(t, nil)
	w.registry.Push("print:v1.0.0", `cat >/dev/null; printf -- "$TEXT"`)
	image := w.registry.Prefix() + "/print:v1.0.0"
	list := func(annotation string) string {
		return "apiVersion: config.kubernetes.io/v1\nkind: ResourceList\nitems:\n" +
			"- {apiVersion: v1, kind: A, metadata: {name: a, annotations: {" + annotation + ": x}}}\n"
	}
	for _, text := range []string{"", `null\n...\n`, `---\n`, `# only a comment\n`} {
		w.stdin = list("other")
		equal(t, w.runAs("docker", "run", "-e", "TEXT="+text, image), exchange{Stderr: refusal, Status: 125})

		w.stdin = list("internal.config.kubernetes.io/package-path")
		equal(t, w.runAs("kubectl-fnrunner", "run", "-e", "TEXT="+text, image), exchange{Stderr: refusal, Status: 1})
		if got := w.runAs("docker", "run", "-e", "TEXT="+text, image); !strings.Contains(got.Stdout, "the-function-wrote-nothing") {
			t.Errorf("%q: got %+v, want an invalid resource", text, got)
		}
	}
}
