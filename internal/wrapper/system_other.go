//go:build !linux

package wrapper

import (
	"io/fs"
	"os"
	"syscall"
)

// The wrapper runs in Linux containers. Elsewhere only tests run it, and it has no mounts to reset.

// StopSignals returns the signals on which the wrapper drains.
func StopSignals() []os.Signal { return []os.Signal{os.Interrupt, syscall.SIGTERM} }

func stampOf(info fs.FileInfo) stamp { return stamp{size: info.Size(), changed: info.ModTime()} }

func canWrite(string) bool                   { return true }
func listXattrs(string) []string             { return nil }
func removeXattrsBut(string, []string) error { return nil }
func removeSystemVObjects() error            { return nil }
