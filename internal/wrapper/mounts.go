package wrapper

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A mountTable maps each mount point to whether the mount is writable.
type mountTable map[string]bool

// readMountTable returns this process's mounts. Outside Linux it returns none.
func readMountTable() mountTable {
	mounts := mountTable{}
	text, _ := os.ReadFile("/proc/self/mountinfo")
	for line := range strings.Lines(string(text)) {
		fields := strings.Fields(line)
		if len(fields) < 6 {
			continue
		}
		// The kernel writes spaces and backslashes as octal escapes, as Go does.
		path, _ := strconv.Unquote(`"` + strings.ReplaceAll(fields[4], `"`, `\"`) + `"`)
		mounts[path] = strings.HasPrefix(fields[5], "rw")
	}
	return mounts
}

// has reports whether path is a mount point.
func (m mountTable) has(path string) bool {
	_, ok := m[absolute(path)]
	return ok
}

// hasBelow reports whether there is a mount point inside dir.
func (m mountTable) hasBelow(dir string) bool {
	prefix := absolute(dir) + "/"
	for path := range m {
		if strings.HasPrefix(path, prefix) {
			return true
		}
	}
	return false
}

// pseudoFileSystems store no files, so they need no reset.
var pseudoFileSystems = []string{"/proc", "/sys", "/dev/pts"}

// toReset returns the writable mounts, except for the root and those at or below a kept path.
func (m mountTable) toReset(kept []string) []string {
	kept = slices.Concat(pseudoFileSystems, kept)
	for i := range kept {
		kept[i] = resolved(kept[i])
	}
	var paths []string
	for path, isWritable := range m {
		isKept := slices.ContainsFunc(kept, func(dir string) bool { return strings.HasPrefix(path+"/", dir+"/") })
		if isWritable && path != "/" && !isKept {
			paths = append(paths, path)
		}
	}
	return paths
}

// resolved returns a path as it appears in the mount table. The container runtime follows the image's links, such as /var/run.
func resolved(path string) string {
	path = filepath.Join("/", path)
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

func absolute(path string) string {
	path, _ = filepath.Abs(path) // Abs cannot fail: a relative path comes from reachable, which has read the working directory.
	return path
}
