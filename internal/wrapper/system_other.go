//go:build !linux

package wrapper

import (
	"io/fs"
	"os"
	"syscall"
	"time"
)

// The wrapper runs in Linux containers. Elsewhere only tests run it, and it has no mounts to reset.

// StopSignals returns the signals on which the wrapper drains.
func StopSignals() []os.Signal { return []os.Signal{os.Interrupt, syscall.SIGTERM} }

func stampOf(info fs.FileInfo) stamp { return stamp{size: info.Size(), changed: info.ModTime()} }

func canWrite(string) bool                          { return true }
func canEnter(string) bool                          { return true }
func readXattrs(string) map[string]string           { return nil }
func restoreXattrs(string, map[string]string) error { return nil }
func removeSystemVObjects() error                   { return nil }
func childrenCPUTime() time.Duration                { return 0 }
