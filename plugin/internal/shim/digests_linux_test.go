package shim

import (
	"bufio"
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/kubectl-fnrunner/fnrunner/internal/transport/keepconn"
)

// TestMain lets a copy of the test binary act as a renderer: it runs the command in its arguments.
func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == "spawn" {
		cmd := exec.Command(os.Args[2], os.Args[3:]...) //nolint:noctx // It ends when its stdin closes.
		cmd.Stdin = os.Stdin
		cmd.Stdout = os.Stdout
		_ = cmd.Run()
		return
	}
	os.Exit(m.Run())
}

// builtAs returns a copy of the test binary, under a file name, whose build info names another main package.
func builtAs(t *testing.T, name, mainPackage string) string {
	t.Helper()
	const own = "path\tgithub.com/kubectl-fnrunner/fnrunner/plugin/internal/shim.test"
	content, err := os.ReadFile("/proc/self/exe")
	check(t, err)
	other := "path\t" + mainPackage
	content = bytes.ReplaceAll(content, []byte(own), []byte(other+strings.Repeat("/", len(own)-len(other))))
	program := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(program, content, 0o755))
	return program
}

// startScript starts a shell below the given program, and returns the shell's process id. Both wait until end is called.
func startScript(t *testing.T, argv ...string) (pid int, end func()) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), argv[0], append(argv[1:], "-c", "echo $$; read line")...)
	stdin, err := cmd.StdinPipe()
	check(t, err)
	stdout, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	end = func() {
		_ = stdin.Close()
		_ = cmd.Wait()
	}
	t.Cleanup(end)
	line, err := bufio.NewReader(stdout).ReadString('\n')
	check(t, err)
	pid, err = strconv.Atoi(strings.TrimSpace(line))
	check(t, err)
	return pid, end
}

func useOwnRuntimeDir(t *testing.T) {
	t.Helper()
	dir, err := os.MkdirTemp("/tmp", "shim") // keepconn ignores a path that is too long for a socket.
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	t.Setenv("XDG_RUNTIME_DIR", dir)
}

func TestWhichProgramsRender(t *testing.T) {
	const kyaml = "\nmod\tm\ndep\tsigs.k8s.io/kustomize/kyaml\tv0.21.1\n"
	for name, c := range map[string]struct {
		build           buildInfo
		asStep, viaHelm bool
	}{
		"kpt":                     {build: "path\tgithub.com/kptdev/kpt" + kyaml, asStep: true},
		"kustomize":               {build: "path\tsigs.k8s.io/kustomize/kustomize/v5" + kyaml, asStep: true, viaHelm: true},
		"kubectl without modules": {build: "path\tk8s.io/kubernetes/cmd/kubectl\n", asStep: true, viaHelm: true},
		"Argo CD":                 {build: "path\tgithub.com/argoproj/argo-cd/v3/cmd" + kyaml, asStep: true},
		"the shim command":        {build: "path\tgithub.com/kubectl-fnrunner/fnrunner/cmd/kubectl-fnrunner" + kyaml},
		"a CI agent":              {build: "path\tgitlab.com/gitlab-org/gitlab-runner\n"},
		"no Go program":           {},
	} {
		t.Run(name, func(t *testing.T) {
			equal(t, []bool{c.build.isRenderer(true), c.build.isRenderer(false)}, []bool{c.asStep, c.viaHelm})
		})
	}
}

func TestDigestsLastAsLongAsTheirRenderer(t *testing.T) {
	renderer := builtAs(t, "any name", "sigs.k8s.io/kustomize/kustomize/v5")
	shell := filepath.Join(t.TempDir(), "kpt")
	check(t, os.Symlink("/bin/sh", shell))
	for name, socket := range map[string]string{"installed": "", "under the shim command": t.TempDir() + "/socket"} {
		t.Run(name, func(t *testing.T) {
			useOwnRuntimeDir(t)
			t.Setenv(keepconn.SharedVariable, socket)
			script, _ := startScript(t, shell)
			equal(t, []string{DigestDir(script, true), DigestDir(script, false)}, []string{"", ""})

			first, endFirst := startScript(t, renderer, "spawn", shell)
			second, _ := startScript(t, renderer, "spawn", shell)
			dir := DigestDir(first, true)
			check(t, os.MkdirAll(dir, 0o700))
			firstRenderer, _ := nearestGoProcess(first)
			equal(t, DigestDir(firstRenderer, false), dir)
			if DigestDir(second, true) == dir {
				t.Errorf("two renderers share %s", dir)
			}
			_, err := os.Stat(dir)
			check(t, err)

			endFirst()
			DigestDir(second, true)
			if _, err := os.Stat(dir); !os.IsNotExist(err) {
				t.Errorf("the digests of a renderer that has ended: got %v, want them gone", err)
			}
		})
	}
}
