package shim

import (
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/process"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/keepconn"
)

// DigestDir returns the directory in which all shims of one kpt or kustomize process share their image digests, so that
// one render uses one version of each image. It returns "" if no such process started this shim. The shim is then a
// command by itself, because its caller may be a shell or a server that outlives many pushes.
//
// The caller is the shim's parent process. isStep is Request.IsStep, and false for the helm shim.
func DigestDir(caller int, isStep bool) string {
	socket := os.Getenv(keepconn.SharedVariable)
	if runtime.GOOS != "linux" {
		// Other processes cannot be inspected, so detect a kpt or kustomize render from the docker arguments.
		if !isStep || socket == "" {
			return ""
		}
		return filepath.Join(filepath.Dir(socket), strconv.Itoa(caller))
	}
	renderer, build := nearestGoProcess(caller)
	if !build.isRenderer(isStep) {
		return ""
	}
	// Under `shim -- COMMAND`, the socket's directory is removed when the command ends.
	private := filepath.Dir(socket)
	if socket == "" {
		var err error
		if private, err = keepconn.MakeUserDir(); err != nil {
			return ""
		}
	}
	renderers := filepath.Join(private, "digests")
	removeEnded(renderers)
	return filepath.Join(renderers, strconv.Itoa(renderer)+"-"+process.StatOf(renderer).Started)
}

// removeEnded deletes the digests of renderers that have exited. No shim can do that for its own renderer, because it
// cannot know that it runs the last step.
func removeEnded(renderers string) {
	entries, _ := os.ReadDir(renderers) // The directory may not exist yet.
	for _, entry := range entries {
		id, started, _ := strings.Cut(entry.Name(), "-")
		pid, _ := strconv.Atoi(id)
		if process.StatOf(pid).Started != started {
			_ = os.RemoveAll(filepath.Join(renderers, entry.Name()))
		}
	}
}

// A buildInfo is the text that the Go linker writes into a program, which `go version -m` prints.
// It identifies the program whatever its file is called.
type buildInfo string

// isRenderer reports whether the program is kustomize, kubectl or, for a step, any other program that is built on their
// library, such as kpt or oc. That library alone proves nothing: Argo CD's server has it too, and calls helm for weeks.
func (b buildInfo) isRenderer(isStep bool) bool {
	switch {
	case b.hasMainPackage("sigs.k8s.io/kustomize/kustomize"), b.hasMainPackage("k8s.io/kubernetes/cmd/kubectl"):
		return true
	case b.hasMainPackage(ownModule): // This is `shim -- SCRIPT`.
		return false
	}
	return isStep && strings.Contains(string(b), "\ndep\tsigs.k8s.io/kustomize/kyaml\t")
}

func (b buildInfo) hasMainPackage(prefix string) bool {
	return strings.Contains(string(b), "path\t"+prefix)
}

// nearestGoProcess returns the first Go program among a process and its ancestors. It thereby skips any script that
// stands between a renderer and the shim. The buildInfo is "" if there is none.
func nearestGoProcess(pid int) (int, buildInfo) {
	for ; pid > 0; pid = process.StatOf(pid).Parent {
		if build := readBuildInfo(fmt.Sprintf("/proc/%d/exe", pid)); build != "" {
			return pid, build
		}
	}
	return 0, ""
}

// readBuildInfo returns "" for a file that is not a Go program, or that cannot be read. It reads the ELF section itself,
// because debug/buildinfo fails on programs that patchelf has rewritten, such as conda-forge's kustomize.
func readBuildInfo(program string) buildInfo {
	const maxSize = 1 << 20
	file, err := elf.Open(program)
	if err != nil {
		return ""
	}
	defer file.Close()
	section := file.Section(".go.buildinfo")
	if section == nil || section.Size > maxSize {
		return ""
	}
	text, err := section.Data()
	if err != nil {
		return ""
	}
	return buildInfo(text)
}
