package wrapper

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A mountTable tells of each mount point whether it is writable.
type mountTable map[string]bool

// readMountTable is empty outside Linux.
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

func (m mountTable) has(path string) bool {
	_, ok := m[path]
	return ok
}

func (m mountTable) hasBelow(dir string) bool {
	for path := range m {
		if strings.HasPrefix(path, dir+"/") {
			return true
		}
	}
	return false
}

// kernelViews hold no files, but only what the kernel has to say.
var kernelViews = []string{"/proc", "/sys", "/dev/pts"}

// toReset returns the writable mounts but the root, and those at or below a path that is kept.
func (m mountTable) toReset(kept []string) []string {
	kept = slices.Concat(kernelViews, kept)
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

// resolved returns a path as the mount table has it: a runtime follows the image's links, such as /var/run.
func resolved(path string) string {
	path = filepath.Join("/", path)
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}
