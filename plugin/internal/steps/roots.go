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

// A RootQuery chooses the root packages to render.
type RootQuery struct {
	Dirs []string
	// Recursive searches below each directory that is not a package.
	Recursive bool
	// Policy is the directory of the policy, or "". With a policy, the search
	// also finds the packages that a .krmignore lists, and leaves out the policy itself.
	Policy string
	// Changes, if set, leaves out the packages that they do not affect.
	Changes *Changes
}

// Find returns the root packages without duplicates. It leaves out a package that lies
// inside another of them, since rendering the outer one renders it too.
func (q RootQuery) Find() ([]krm.Root, error) {
	policy := ""
	if q.Policy != "" {
		policy = cli.RealPath(q.Policy)
	}
	var changed *changedPaths
	if q.Changes != nil {
		changed = q.Changes.index()
	}
	if changed != nil && policy != "" && changed.mayAffect(policy) {
		changed = nil
	}
	var roots []krm.Root
	for _, dir := range q.Dirs {
		base := cli.RealPath(dir)
		if !q.Recursive {
			// Keep a directory that is no package, so that rendering it gives the error.
			if changed == nil || !hasKptfile(dir) || changed.mayAffect(base) {
				roots = append(roots, krm.Root{Dir: dir})
			}
			continue
		}
		search := krm.RootSearch{WithIgnored: policy != ""}
		if changed != nil {
			search.Enter = func(rel string) bool { return changed.mayAffect(filepath.Join(base, rel)) }
		}
		found, err := search.Find(dir)
		if err != nil {
			return nil, err
		}
		isPolicy := func(root krm.Root) bool { return policy != "" && cli.RealPath(root.Dir) == policy }
		roots = append(roots, slices.DeleteFunc(found, isPolicy)...)
	}
	return withoutCovered(roots), nil
}

// withoutCovered drops each root that is listed twice, or lies inside another. A root that is
// both named and ignored is rendered.
func withoutCovered(roots []krm.Root) []krm.Root {
	isPackage := map[string]bool{}
	isRendered := map[string]bool{}
	for _, root := range roots {
		path := cli.RealPath(root.Dir)
		isPackage[path] = hasKptfile(root.Dir)
		isRendered[path] = isRendered[path] || !root.Ignored
	}
	seen := map[string]bool{}
	return slices.DeleteFunc(roots, func(root krm.Root) bool {
		path := cmp.Or(cli.RealPath(root.Dir), root.Dir)
		if root.Ignored && isRendered[path] {
			return true
		}
		isCovered := seen[path]
		seen[path] = true
		for dir := path; isPackage[path] && filepath.Dir(dir) != dir; dir = filepath.Dir(dir) {
			isCovered = isCovered || (isPackage[filepath.Dir(dir)] && isRendered[filepath.Dir(dir)])
		}
		return isCovered
	})
}

func hasKptfile(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, krm.Kptfile))
	return err == nil
}

// PackagesOf replaces each file or directory with the outermost package that holds it, within its git checkout.
// It drops a file that is in no package. It keeps a directory that has a Kptfile, and any other path as it is.
func PackagesOf(args []string) []string {
	var dirs []string
	for _, arg := range args {
		info, err := os.Lstat(arg)
		if err != nil || hasKptfile(arg) {
			dirs = append(dirs, arg)
		} else if outermost := outermostPackage(arg); outermost != "" {
			dirs = append(dirs, outermost)
		} else if target, err := os.Stat(arg); info.IsDir() || (err == nil && target.IsDir()) {
			dirs = append(dirs, arg)
		}
	}
	seen := map[string]bool{}
	return slices.DeleteFunc(dirs, func(dir string) bool {
		isRepeated := seen[dir]
		seen[dir] = true
		return isRepeated
	})
}

// outermostPackage returns the outermost package above a path, as the user would write it, or "".
func outermostPackage(path string) string {
	outermost := ""
	for dir := path; !isCheckout(dir) && !isTopDirectory(dir); {
		dir = filepath.Join(dir, "..")
		if hasKptfile(dir) {
			outermost = dir
		}
	}
	return outermost
}

func isCheckout(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, ".git"))
	return err == nil
}

func isTopDirectory(dir string) bool {
	abs, err := filepath.Abs(dir)
	return err != nil || filepath.Dir(abs) == abs
}

// EachRoot reads the root packages in or below the directories, one at a time, and visits each with its steps that need an image.
func EachRoot(
	ctx context.Context, console *cli.Console, dirs []string, toWrite bool, visit func(*krm.Tree, []*pipeline.Step) error,
) error {
	roots, err := RootQuery{Dirs: dirs, Recursive: true}.Find()
	if err != nil {
		return err
	}
	options := krm.ReadOptions{ByPackage: true, SkipNonKRM: true, ToWrite: toWrite, Warn: func(w string) { console.Warn(w) }}
	for _, root := range roots {
		tree, err := krm.ReadTree(ctx, root.Dir, options)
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
