package wrapper

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
)

// The pod's IPC namespace shows in these two, and outlives a restart of the container.
const (
	sharedMemoryDir = "/dev/shm"
	messageQueueDir = "/dev/mqueue"
)

// A workspace is all the places where a function can write, which no call may find as an earlier one left them.
type workspace struct {
	scratch string
	uploads string
	// shared is set if calls run side by side.
	shared bool
	// keepHome is set when the image has a home directory of its own.
	keepHome bool
	// ownsIPC is set if the System V objects of this user are the function's.
	ownsIPC   bool
	mounts    mountTable
	snapshots []*snapshot

	mu sync.Mutex
	// users counts the processes that have entered and not left.
	users int
}

// newWorkspace clears away what a container before this one left in the pod, and then notes how all is.
func newWorkspace(c config) (*workspace, error) {
	w := &workspace{scratch: c.scratchDir, uploads: c.mountsDir, shared: c.concurrency != 1, mounts: readMountTable()}
	// The runtime makes HOME "/" or "/nonexistent" for a user who has none.
	if home := os.Getenv("HOME"); home != "/" {
		_, err := os.Stat(home)
		w.keepHome = err == nil
	}
	var found []string
	if c.keptMounts != nil {
		found = w.mounts.toReset(c.keptMounts)
		w.ownsIPC = !slices.Contains(c.keptMounts, messageQueueDir)
	}
	seeds := readSeeds()
	if w.scratch != "" && seeds[resolved(w.scratch)] == "" {
		seeds[resolved(w.scratch)] = ""
	}
	for _, dir := range []string{sharedMemoryDir, messageQueueDir} {
		if slices.Contains(found, dir) {
			seeds[dir] = ""
		}
	}
	for dir, seed := range seeds {
		if err := w.refill(dir, seed); err != nil {
			return nil, err
		}
		found = append(found, dir)
	}
	if w.uploads != "" {
		if err := w.emptyUploads(); err != nil {
			return nil, err
		}
		found = append(found, w.uploads)
	}
	if err := w.takeSnapshots(found); err != nil {
		return nil, err
	}
	return w, w.reset()
}

func (w *workspace) takeSnapshots(paths []string) error {
	slices.Sort(paths)
	p := photographer{mounts: w.mounts, room: maxSnapshot}
	for _, path := range slices.Compact(paths) {
		s, err := p.take(path, false)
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
	if err := w.empty(dir); err != nil || seed == "" {
		return err
	}
	return copyEntries(seed, dir, w.mounts)
}

// empty removes all below a directory but other mounts, and the way to them.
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
		case !isAnotherUsers(entry):
			err = removeAll(path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// emptyUploads keeps the inode of each entry, which is mounted elsewhere.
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

// reset needs all of the function's processes to have ended.
func (w *workspace) reset() error {
	for _, s := range w.snapshots {
		if err := s.restore(); err != nil {
			return err
		}
	}
	if w.ownsIPC {
		return removeSystemVObjects()
	}
	return nil
}

// A stay is one process's use of the workspace.
type stay struct {
	// env leads the process to its places.
	env []string
	// ownDir is set if calls run side by side.
	ownDir string
}

// enter readies the workspace for one process. Even after an error, the stay must be left.
func (w *workspace) enter(files []byte) (stay, error) {
	w.mu.Lock()
	w.users++
	w.mu.Unlock()
	if len(files) > 0 && w.uploads == "" {
		return stay{}, errors.New("this pod was not created with mounts")
	}
	if len(files) > 0 {
		if err := unpack(files, w.uploads); err != nil {
			return stay{}, err
		}
	}
	switch {
	case w.scratch == "":
		return stay{}, nil
	case w.shared:
		dir, err := os.MkdirTemp(w.scratch, "call-")
		return stay{env: []string{"TMPDIR=" + dir, "HOME=" + dir}, ownDir: dir}, err
	case w.keepHome:
		return stay{env: []string{"TMPDIR=" + w.scratch}}, nil
	}
	return stay{env: []string{"TMPDIR=" + w.scratch, "HOME=" + w.scratch}}, nil
}

// leave resets the workspace after its last user.
func (w *workspace) leave(s stay) error {
	var err error
	if s.ownDir != "" {
		err = removeAll(s.ownDir)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.users--
	if w.users > 0 {
		return err
	}
	return errors.Join(err, w.reset())
}
