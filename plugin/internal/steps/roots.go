package steps

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

// FindRoots returns the root packages to render, without duplicates. It leaves out a package
// that lies inside another of them, since rendering the outer one renders it too.
func FindRoots(dirs []string, recursive bool) ([]string, error) {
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
		isRoot[cli.RealPath(root)] = err == nil
	}
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(roots), func(root string) bool {
		path := cmp.Or(cli.RealPath(root), root)
		isCovered := seen[path]
		seen[path] = true
		for dir := path; isRoot[path] && filepath.Dir(dir) != dir; dir = filepath.Dir(dir) {
			isCovered = isCovered || isRoot[filepath.Dir(dir)]
		}
		return isCovered
	}), nil
}

// EachRoot reads the root packages in or below the directories, one at a time, and visits each with its steps that need an image.
func EachRoot(
	ctx context.Context, console *cli.Console, dirs []string, toWrite bool, visit func(*krm.Tree, []*pipeline.Step) error,
) error {
	roots, err := FindRoots(dirs, true)
	if err != nil {
		return err
	}
	options := krm.ReadOptions{ByPackage: true, SkipNonKRM: true, ToWrite: toWrite, Warn: func(w string) { console.Warn(w) }}
	for _, root := range roots {
		tree, err := krm.ReadTree(ctx, root, options)
		if err != nil {
			return err
		}
		steps, err := pipeline.ImageSteps(tree)
		if err != nil {
			return err
		}
		if err := visit(tree, steps); err != nil {
			return err
		}
	}
	return nil
}
