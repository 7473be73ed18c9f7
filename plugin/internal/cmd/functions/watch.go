package functions

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/atomicwrite"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/steps"
)

// run calls once with a Runtime. With --watch, it does that again after each change to the inputs.
func (f *outputFlags) run(ctx context.Context, env *cli.Env, flags *steps.Flags, inputs []string, once runFunc) error {
	env.Console.Quiet = f.display.quiet
	if !f.watch {
		return withRuntime(ctx, env, flags, once)
	}
	watcher{env: env, flags: flags, outputs: f.reportFiles()}.watch(ctx, inputs, once)
	return nil
}

var errFileChanged = fmt.Errorf("a file has changed: %w", context.Canceled)

// A watcher runs a command again after each change to its files.
// It polls, because that works with every editor's way of saving, and on every file system.
type watcher struct {
	env   *cli.Env
	flags *steps.Flags
	// outputs are the files that each run writes.
	outputs []string
}

// watch calls run at the start and after each change, until ctx ends. It follows the inputs, and the files that the
// flags name. A change cancels the run in progress, which may be one that hangs.
func (w watcher) watch(ctx context.Context, inputs []string, run runFunc) {
	settings, mounts := w.flags.Files()
	inputs = append(inputs, settings...)
	var ranOn, previous string
	stop := func() {}
	for ctx.Err() == nil {
		begun := time.Now()
		current := "files\n" + w.fingerprint(inputs, isInput) + w.fingerprint(mounts, isAnyFile)
		// Wait until two polls agree, so that a file is not read while it is half saved.
		if current != ranOn && current == previous {
			ranOn = current
			stop()
			stop = w.start(ctx, run)
		}
		previous = current
		select {
		case <-ctx.Done():
		case <-time.After(max(15*time.Millisecond, 10*time.Since(begun))):
		}
	}
	stop()
}

// start begins a run. The function that it returns cancels that run, and waits for it to end.
func (w watcher) start(ctx context.Context, run runFunc) (stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	var running sync.WaitGroup
	running.Go(func() { w.runOnce(ctx, run) })
	return func() {
		cancel(errFileChanged)
		running.Wait()
	}
}

// runOnce calls run as if it were a new command: it reads the mounts and the pod template, and resolves tags, anew.
func (w watcher) runOnce(ctx context.Context, run runFunc) {
	err := w.flags.Complete()
	if err == nil {
		err = withRuntime(ctx, w.env, w.flags, run)
	}
	if ctx.Err() == nil {
		_ = printError(w.env, err)
	} else if err != nil && errors.Is(context.Cause(ctx), errFileChanged) {
		fmt.Fprintln(w.env.ErrOut, "A file has changed, so that run was cancelled.")
	}
	w.env.DeleteDisposablePods()
	if ctx.Err() == nil {
		fmt.Fprintln(w.env.ErrOut, "Watching for changes; Ctrl-C ends it.")
	}
}

func isInput(name string) bool { return krm.IsInput(name) || script.IsFile(name) }

func isAnyFile(string) bool { return true }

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

// fingerprint returns a text that changes when a file at or below the paths does. Below a path, it considers only the
// files for which matters is true. It ignores the command's own output, which would otherwise trigger another run.
func (w watcher) fingerprint(paths []string, matters func(name string) bool) string {
	own := w.ownFiles()
	var state strings.Builder
	for _, path := range paths {
		if path == "" {
			continue
		}
		root := cli.RealPath(path)
		// Ignore read errors: the run reports them.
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
