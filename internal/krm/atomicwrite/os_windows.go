package atomicwrite

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/windows"
)

func ownerOf(fs.FileInfo) owner { return noOwner }

// inodeOf returns zero, because Windows gives a file's index only for an open file. Stamps then rely on the modification
// time, which is exact to 100 ns.
func inodeOf(fs.FileInfo) uint64 { return 0 }

// isBusy reports whether the error is one that a virus scanner or an indexer causes while it has the file open.
func isBusy(err error) bool {
	return errors.Is(err, windows.ERROR_ACCESS_DENIED) || errors.Is(err, windows.ERROR_SHARING_VIOLATION)
}
