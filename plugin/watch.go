package plugin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/atomicwrite"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/mount"
)

// A watcher runs a command again after each change to its files.
// It polls, which sees every editor's way of saving on every file system.
type watcher struct {
	session *session
	flags   *runtimeFlags
	// outputs are the files that each run writes.
	outputs []string
}

// watch goes on until ctx ends. Beside the inputs, it follows the files that the flags name.
func (w watcher) watch(ctx context.Context, inputs []string, run func(*functionRuntime) error) {
	inputs = append(inputs, w.flags.pods.templateFile)
	inputs = append(inputs, w.flags.pods.podSpecs...)
	mounts := mount.Sources(w.flags.calls.mounts)
	var ranOn, previous string
	for ctx.Err() == nil {
		begun := time.Now()
		current := "files\n" + w.fingerprint(inputs, isInput) + w.fingerprint(mounts, isAnyFile)
		// A state that two looks agree on is not half saved.
		if current != ranOn && current == previous {
			ranOn = current
			w.runOnce(ctx, run)
			continue
		}
		previous = current
		select {
		case <-ctx.Done():
		case <-time.After(max(15*time.Millisecond, 10*time.Since(begun))):
		}
	}
}

// runOnce makes a new runtime, which reads the mounts, the template and the tags anew.
func (w watcher) runOnce(ctx context.Context, run func(*functionRuntime) error) {
	s := w.session
	runtime, err := s.newRuntime(w.flags)
	if err == nil {
		err = run(runtime)
	}
	if err != nil && !errors.Is(err, pipeline.ErrReported) && ctx.Err() == nil {
		fmt.Fprintln(s.ErrOut, "error:", explain(err))
	}
	s.endRun()
	fmt.Fprintln(s.ErrOut, "Watching for changes; Ctrl-C ends it.")
}

func isInput(name string) bool { return krm.IsInput(name) || script.IsFile(name) }

func isAnyFile(string) bool { return true }

// realPath is "" for a file that is not there just now.
func realPath(path string) string {
	path, _ = filepath.Abs(path)
	path, _ = filepath.EvalSymlinks(path)
	return path
}

// ownFiles returns the outputs that exist, and the files that stdout and stderr go to.
func (w watcher) ownFiles() []fs.FileInfo {
	var own []fs.FileInfo
	for _, name := range w.outputs {
		if info, err := os.Stat(name); err == nil {
			own = append(own, info)
		}
	}
	for _, stream := range []*os.File{os.Stdout, os.Stderr} {
		if info, err := stream.Stat(); err == nil {
			own = append(own, info)
		}
	}
	return own
}

// fingerprint describes the paths, and the files below them that matter, but for our own output.
func (w watcher) fingerprint(paths []string, matters func(name string) bool) string {
	own := w.ownFiles()
	var state strings.Builder
	for _, path := range paths {
		if path == "" {
			continue
		}
		root := realPath(path)
		// What cannot be read is left to the run, which says why.
		_ = filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() && entry.Name() == ".git" {
				return filepath.SkipDir
			}
			if atomicwrite.IsLeftover(filepath.Base(name)) || (name != root && !matters(name)) {
				return nil
			}
			info, err := os.Stat(name)
			isOwn := func(other fs.FileInfo) bool { return os.SameFile(info, other) }
			if err == nil && !info.IsDir() && !slices.ContainsFunc(own, isOwn) {
				fmt.Fprintln(&state, name, info.Size(), info.Mode(), info.ModTime().UnixNano())
			}
			return nil
		})
	}
	return state.String()
}
