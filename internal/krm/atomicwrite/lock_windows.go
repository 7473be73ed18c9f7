package atomicwrite

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
)

// lockFor returns a lock on a file in the user's cache, because Windows cannot lock the directory itself.
func lockFor(dir string) (*flock.Flock, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	locks := filepath.Join(cache, "fnrunner", "locks")
	if err := os.MkdirAll(locks, 0o700); err != nil {
		return nil, err
	}
	return flock.New(filepath.Join(locks, digest([]byte(strings.ToLower(dir))))), nil
}
