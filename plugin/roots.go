package plugin

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
)

// maxRootsInFlight bounds the trees in memory.
const maxRootsInFlight = 12

// findRoots returns the packages to render, each once. One inside another is rendered with that.
func findRoots(dirs []string, recursive bool) ([]string, error) {
	roots := dirs
	if recursive {
		roots = nil
		for _, dir := range dirs {
			found, err := krm.FindRoots(dir)
			if err != nil {
				return nil, err
			}
			roots = append(roots, found...)
		}
	}
	isRoot := map[string]bool{}
	for _, root := range roots {
		_, err := os.Stat(filepath.Join(root, krm.Kptfile))
		isRoot[realPath(root)] = err == nil
	}
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(roots), func(root string) bool {
		path := cmp.Or(realPath(root), root)
		isCovered := seen[path]
		seen[path] = true
		for dir := path; isRoot[path] && filepath.Dir(dir) != dir; dir = filepath.Dir(dir) {
			isCovered = isCovered || isRoot[filepath.Dir(dir)]
		}
		return isCovered
	}), nil
}

// A rootInFlight is being rendered, and is heard once those before it have been written.
type rootInFlight struct {
	progress pipeline.Relay
	done     chan renderedRoot
}

// renderRoots renders side by side and writes in order, so that the result is that of one by one.
func (o *renderOptions) renderRoots(ctx context.Context, out *outcome, runtime *functionRuntime, dirs []string) error {
	roots, err := findRoots(dirs, o.recursive)
	if err != nil {
		out.addReports(nil, err, dirs[0])
		return err
	}
	output := &rootsOutput{outcome: out, roots: roots}
	if err := output.check(); err != nil {
		return err
	}
	o.out.diffPaths = cmp.Or(o.out.diffPaths, fromCwd)

	rendering, cancel := context.WithCancel(ctx)
	var all sync.WaitGroup
	defer all.Wait()
	defer cancel()
	queue := make(chan *rootInFlight, maxRootsInFlight-1)
	all.Go(func() {
		defer close(queue)
		for _, dir := range roots {
			next := &rootInFlight{done: make(chan renderedRoot, 1)}
			select {
			case queue <- next:
				all.Go(func() { next.done <- o.render(rendering, runtime, dir, &next.progress) })
			case <-rendering.Done():
				return
			}
		}
	})

	var sum summary
	var failure error
	for next := range queue {
		next.progress.GoLive(out.session.ErrOut)
		root := <-next.done
		changedBefore := out.changedFiles
		err := o.commit(ctx, out, root, func() error { return output.write(ctx, root) })
		sum.add(root, err, out.changedFiles-changedBefore)
		if err == nil {
			continue
		}
		if ctx.Err() != nil {
			return err
		}
		failure = pipeline.ErrReported
		if !errors.Is(err, pipeline.ErrReported) {
			fmt.Fprintf(out.session.ErrOut, "error: package %s: %v\n", root.dir, explain(err))
		}
		if !o.keepGoing {
			fmt.Fprintf(out.session.ErrOut, "Stopped at %s, package %d of %d; --keep-going renders the rest.\n",
				root.dir, sum.total(), len(roots))
			return failure
		}
	}
	if o.keepGoing {
		failure = sum.printAfter(out, failure)
	}
	return cmp.Or(failure, context.Cause(ctx), output.flush(failure == nil && ctx.Err() == nil))
}

// A rootsOutput is -o for several roots.
type rootsOutput struct {
	*outcome
	roots []string
	// held is for stdout, which gets all or nothing: a part, piped to kubectl apply --prune, would delete the rest.
	held bytes.Buffer
}

func (r *rootsOutput) check() error {
	if r.output == toStdout && len(r.roots) > 1 {
		return errors.New("-o stdout writes one package's ResourceList; for several use -o unwrap or -o DIR")
	}
	if r.output == "" || r.output == toStdout || r.output == toUnwrap {
		return nil
	}
	for _, root := range r.roots {
		if path := realPath(root); path != "" && !filepath.IsLocal(fromWorkingDir(path)) {
			return fmt.Errorf("-o DIR puts each package at its path from the working directory, and %s lies outside that", root)
		}
	}
	return nil
}

func (r *rootsOutput) write(ctx context.Context, root renderedRoot) error {
	resources := r.forOutput(root.result.Resources)
	switch r.output {
	case toStdout:
		return r.outcome.write(ctx, root.tree, resources)
	case toUnwrap:
		text, err := krm.Unwrap(resources)
		if r.held.Len() > 0 && len(text) > 0 {
			r.held.WriteString("---\n")
		}
		r.held.Write(text)
		return err
	}
	dir := filepath.Join(r.output, fromWorkingDir(root.tree.Path))
	if err := os.MkdirAll(filepath.Dir(dir), 0o777); err != nil {
		return err
	}
	return krm.WriteDir(ctx, dir, resources, root.tree)
}

func (r *rootsOutput) flush(isComplete bool) error {
	if !isComplete || r.held.Len() == 0 {
		return nil
	}
	_, err := r.held.WriteTo(r.session.Out)
	return err
}
