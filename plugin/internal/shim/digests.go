package shim

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/process"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/keepconn"
)

// renderers end with their work. Any other caller, such as a shell, may outlive many moves of a tag.
var renderers = regexp.MustCompile(`^(kpt|kustomize|kubectl)[-_.v0-9]*$`)

// DigestDir returns where the stand-ins that one kpt or kustomize starts share their digests, so that
// they make up one command. It returns "" for a stand-in that is a command by itself.
func DigestDir(caller int) string {
	if socket := os.Getenv(keepconn.SharedVariable); socket != "" { // shim removes this directory
		return filepath.Join(filepath.Dir(socket), strconv.Itoa(caller))
	}
	stat := process.StatOf(caller)
	if !renderers.MatchString(stat.Name) {
		return ""
	}
	private, err := keepconn.MakeUserDir()
	if err != nil {
		return ""
	}
	callers := filepath.Join(private, "digests")
	removeEnded(callers)
	return filepath.Join(callers, strconv.Itoa(caller)+"-"+stat.Started)
}

// removeEnded deletes the digests of earlier callers, since no stand-in knows that it is its caller's last.
func removeEnded(callers string) {
	entries, _ := os.ReadDir(callers) // there may have been none
	for _, entry := range entries {
		id, started, _ := strings.Cut(entry.Name(), "-")
		pid, _ := strconv.Atoi(id)
		if process.StatOf(pid).Started != started {
			_ = os.RemoveAll(filepath.Join(callers, entry.Name()))
		}
	}
}
