package wrapper

import (
	"errors"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// These two mounts belong to the pod's IPC namespace, so their files outlive a restart of the container.
const (
	sharedMemoryDir = "/dev/shm"
	messageQueueDir = "/dev/mqueue"
)

// A workspace is everything that a function can write to. Each call must find it as it was at start-up.
type workspace struct {
	// scratch is the function's TMPDIR, and uploads the directory that a call's files are unpacked into. Either may be "".
	scratch, uploads string
	// concurrent is set if several calls may run at once.
	concurrent bool
	// keepHome is set if the image has a home directory for the user.
	keepHome bool
	// ownsIPC is set if this user's System V objects are the function's, and not the node's.
	ownsIPC   bool
	mounts    mountTable
	snapshots []*snapshot
}

// newWorkspace removes what an earlier container of this pod has left, copies the image's files in, and takes the snapshots.
func newWorkspace(c config, mounts mountTable) (*workspace, error) {
	w := &workspace{scratch: c.scratchDir, uploads: c.mountsDir, concurrent: c.concurrency != 1, mounts: mounts}
	// The container runtime sets HOME to "/" or "/nonexistent" for a user who has none.
	if home := os.Getenv("HOME"); home != "/" {
		_, err := os.Stat(home)
		w.keepHome = err == nil
	}
	var paths []string
	if c.keptMounts != nil {
		paths = mounts.toReset(c.keptMounts)
		w.ownsIPC = !slices.Contains(c.keptMounts, messageQueueDir)
	}
	for dir, seed := range w.dirsToRefill(paths) {
		if err := w.refill(dir, seed); err != nil {
			return nil, err
		}
		paths = append(paths, dir)
	}
	if w.uploads != "" {
		if err := w.emptyUploads(); err != nil {
			return nil, err
		}
		paths = append(paths, w.uploads)
	}
	if err := w.takeSnapshots(paths); err != nil {
		return nil, err
	}
	return w, w.resetIPC()
}

// dirsToRefill returns the directories whose files outlive a container, each with its seed or "".
func (w *workspace) dirsToRefill(resetMounts []string) map[string]string {
	dirs := map[string]string{}
	if w.scratch != "" {
		dirs[resolved(w.scratch)] = ""
	}
	for _, dir := range resetMounts {
		isInUploads := w.uploads != "" && strings.HasPrefix(dir, w.uploads+"/")
		if dir == sharedMemoryDir || dir == messageQueueDir || isInUploads {
			dirs[dir] = ""
		}
	}
	maps.Copy(dirs, readSeeds())
	return dirs
}

// reachable returns a path by which the function can reach the file at an absolute path, and false if there is none.
// A mount may lie below a directory that only root can enter, such as /root. The function can still
// reach it by a relative path if the image's WORKDIR is below that directory too.
func reachable(path string) (string, bool) {
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrPermission) {
		return path, true
	}
	workdir, _ := os.Getwd() // Ignore the error: Rel then fails, which is handled below.
	relative, err := filepath.Rel(workdir, path)
	if err != nil {
		return "", false
	}
	_, err = os.Lstat(relative)
	return relative, err == nil
}

func (w *workspace) takeSnapshots(paths []string) error {
	slices.Sort(paths)
	taker := snapshotter{mounts: w.mounts, room: maxSnapshot}
	for _, path := range slices.Compact(paths) {
		path, ok := reachable(path)
		if !ok {
			continue
		}
		s, err := taker.take(path, false)
		if err != nil {
			return err
		}
		if s != nil {
			w.snapshots = append(w.snapshots, s)
		}
	}
	return nil
}

// refill empties a directory, and copies a seed into it unless that is "".
func (w *workspace) refill(dir, seed string) error {
	dir, ok := reachable(dir)
	if !ok {
		return nil
	}
	if err := w.empty(dir); err != nil || seed == "" {
		return err
	}
	return copyEntries(seed, dir, w.mounts)
}

// empty removes everything in a directory, except for other mounts and their parent directories.
func (w *workspace) empty(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		switch {
		case w.mounts.has(path):
		case w.mounts.hasBelow(path):
			err = w.empty(path)
		case !belongsToSidecar(entry):
			err = removeAll(path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// emptyUploads empties each entry of the uploads directory in place, because the entry is also mounted at its target.
func (w *workspace) emptyUploads() error {
	entries, err := os.ReadDir(w.uploads)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		path := filepath.Join(w.uploads, entry.Name())
		switch {
		case entry.IsDir():
			err = w.empty(path)
		case entry.Type().IsRegular():
			err = os.Truncate(path, 0)
		default:
			err = os.Remove(path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// reset restores the workspace. No process of the function's may be running.
func (w *workspace) reset() error {
	for _, s := range w.snapshots {
		if err := s.restore(); err != nil {
			return err
		}
	}
	return w.resetIPC()
}

func (w *workspace) resetIPC() error {
	if !w.ownsIPC {
		return nil
	}
	return removeSystemVObjects()
}

// A callWorkspace is one call's part of the workspace.
type callWorkspace struct {
	// env sets TMPDIR and HOME.
	env []string
	// ownDir is the call's private TMPDIR. It is set only if calls run concurrently.
	ownDir string
}

// prepare unpacks a call's tar archive, if it has one, and chooses its TMPDIR.
func (w *workspace) prepare(archive net.Buffers) (callWorkspace, error) {
	if len(archive) > 0 && w.uploads == "" {
		return callWorkspace{}, errors.New("this pod was not created with mounts")
	}
	if len(archive) > 0 {
		if err := unpack(&archive, w.uploads); err != nil {
			return callWorkspace{}, err
		}
	}
	if w.scratch == "" || !w.concurrent {
		return callWorkspace{env: w.env()}, nil
	}
	dir, err := os.MkdirTemp(w.scratch, "call-")
	return callWorkspace{env: []string{"TMPDIR=" + dir, "HOME=" + dir}, ownDir: dir}, err
}

// env returns the variables of a call that has the workspace to itself.
func (w *workspace) env() []string {
	switch {
	case w.scratch == "":
		return nil
	case w.keepHome:
		return []string{"TMPDIR=" + w.scratch}
	}
	return []string{"TMPDIR=" + w.scratch, "HOME=" + w.scratch}
}

// remove deletes the call's private directory. It does not wait for the reset, which needs all calls to have ended.
func (c callWorkspace) remove() error {
	if c.ownDir == "" {
		return nil
	}
	return removeAll(c.ownDir)
}
