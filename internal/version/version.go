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

// ArchitecturesVariable is set in the servers' images. The wrapper's image is built with them, for the same architectures.
const ArchitecturesVariable = "FNRUNNER_ARCHITECTURES"

// Architectures returns those of this release's images, or none outside them.
func Architectures() []string { return strings.Fields(os.Getenv(ArchitecturesVariable)) }
