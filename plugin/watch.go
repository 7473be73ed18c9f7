package plugin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/script"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/mount"
	"github.com/kubectl-fnrunner/fnrunner/internal/pipeline"
)

// A watcher runs a command again after each change to its files.
// It polls, which sees every editor's way of saving on every file system.
type watcher struct {
	session    *session
	flags      *runtimeFlags
	resultsDir string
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

// fingerprint describes the paths, and the files below them that matter, but for our own results file.
func (w watcher) fingerprint(paths []string, matters func(name string) bool) string {
	var results string
	if w.resultsDir != "" {
		results = filepath.Join(realPath(w.resultsDir), "results.yaml")
	}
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
			if name == results || (name != root && !matters(name)) {
				return nil
			}
			if info, err := os.Stat(name); err == nil && !info.IsDir() {
				fmt.Fprintln(&state, name, info.Size(), info.Mode(), info.ModTime().UnixNano())
			}
			return nil
		})
	}
	return state.String()
}
