//go:build unix

package atomicwrite

import (
	"os"

	"github.com/gofrs/flock"
)

// lockFor returns a lock on the directory itself. It needs no lock file, and works across users and containers.
func lockFor(dir string) (*flock.Flock, error) {
	return flock.New(dir, flock.SetFlag(os.O_RDONLY)), nil
}
