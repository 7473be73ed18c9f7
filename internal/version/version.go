// Package version holds the version that all of fnrunner's programs report.
package version

import (
	"os"
	"runtime/debug"
	"strings"
)

// Version is set by the Makefile, or else is the one that `go install` fetched.
var Version string

func init() {
	if Version != "" {
		return
	}
	Version = "devel"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Sum != "" {
		Version = info.Main.Version
	}
}

// ArchitecturesVariable lists the architectures of the wrapper's image. The servers' images set it, since all are built together.
const ArchitecturesVariable = "FNRUNNER_ARCHITECTURES"

// Architectures returns the architectures of this release's images, or nil if the program does not run in one.
func Architectures() []string { return strings.Fields(os.Getenv(ArchitecturesVariable)) }
