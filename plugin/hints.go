package plugin

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/host"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/keepconn"
)

// hints implements host.Hints with small files in a directory.
// There are at most 256, and keys that share one overwrite each other.
type hints struct {
	session *session
	dir     string
}

func (s *session) cacheDir() string { return filepath.Join(*s.flags.CacheDir, "fnrunner") }

// sharedTagChecks is nil but for a step of `shim`.
func (s *session) sharedTagChecks() host.Hints {
	socket := os.Getenv(keepconn.SharedVariable)
	if socket == "" {
		return nil
	}
	return hints{session: s, dir: filepath.Dir(socket)}
}

func (h hints) locate(key string) (file, id string) {
	server := ""
	if c, err := h.session.connect(); err == nil {
		server = c.config.Host
	}
	id = fmt.Sprintf("%x", sha256.Sum256([]byte(server+" "+key)))
	return filepath.Join(h.dir, id[:2]), id
}

func (h hints) Get(key string) string {
	file, id := h.locate(key)
	text, _ := os.ReadFile(file) // a missing hint is none
	if value, ok := strings.CutPrefix(string(text), id+" "); ok {
		return value
	}
	return ""
}

// Set gives up in silence where there is no cache to write to.
func (h hints) Set(key, value string) {
	file, id := h.locate(key)
	if filepath.IsAbs(file) && os.MkdirAll(filepath.Dir(file), 0o750) == nil {
		_ = os.WriteFile(file, []byte(id+" "+value), 0o600)
	}
}
