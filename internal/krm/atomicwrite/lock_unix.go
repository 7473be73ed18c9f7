//go:build unix

package atomicwrite

import (
	"os"

	"github.com/gofrs/flock"
)

// lockFor locks the directory itself, which needs no file and holds across users and containers.
func lockFor(dir string) (*flock.Flock, error) {
	return flock.New(dir, flock.SetFlag(os.O_RDONLY)), nil
}
