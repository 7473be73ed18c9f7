package pipeline

import (
	"errors"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
)

// A pkg is a kpt package and its state during a render.
type pkg struct {
	kptfile
	// dir is the slash path from the root package, and shown the name that messages use.
	dir   string
	shown string
	// path is the directory's absolute path. kptfilePath is the Kptfile's path as the user would write it.
	path        string
	kptfilePath string
	children    []*pkg
	steps       []*Step
	// resources holds the package's own resources and, after gather, those of its subpackages.
	resources []*krm.Resource

	// The package runs after inputs, whose resources it takes, and after previous if that is set.
	inputs   []*pkg
	previous *pkg
	// done is closed once the package has run or been left out. The fields after it are then final.
	done    chan struct{}
	reports []Report
	err     error
	// isMutated is set if all its mutators have succeeded, whatever its validators said.
	isMutated bool
	// mayHoldSecret is set once a mutator of the package or of its inputs may have put a secret into its resources.
	mayHoldSecret bool
}

// loadPackages parses the Kptfiles, and returns the packages by directory.
// With an error, it returns those before the invalid one.
func loadPackages(tree *krm.Tree) (map[string]*pkg, error) {
	own := map[string][]*krm.Resource{}
	packages := map[string]*pkg{}
	for _, r := range tree.Resources {
		own[r.Package] = append(own[r.Package], r)
	}
	for _, dir := range slices.Sorted(slices.Values(tree.Packages)) { // so parents come first
		p := &pkg{dir: dir, shown: path.Join(filepath.Base(tree.Path), dir), resources: own[dir]}
		p.done = make(chan struct{})
		p.path = tree.Abs(dir)
		p.kptfilePath = tree.Show(path.Join(dir, krm.Kptfile))
		err := errors.New("it must hold exactly one Kptfile resource")
		if file := findKptfile(p.resources); file != nil && len(inFile(p.resources, dir, krm.Kptfile)) == 1 {
			p.kptfile, err = parseKptfile(file.Node)
		}
		if err != nil {
			return packages, krm.InFile(p.kptfilePath, err)
		}
		if dir != "" {
			parent := nearest(packages, dir)
			parent.children = append(parent.children, p)
		}
		packages[dir] = p
	}
	return packages, nil
}

// nearest returns the innermost package at or above a directory.
func nearest(packages map[string]*pkg, dir string) *pkg {
	for packages[dir] == nil {
		dir = dir[:max(strings.LastIndexByte(dir, '/'), 0)]
	}
	return packages[dir]
}

// findKptfile returns the outermost package's Kptfile.
func findKptfile(resources []*krm.Resource) (found *krm.Resource) {
	for _, r := range resources {
		if r.Path == krm.Kptfile && (found == nil || len(r.Package) < len(found.Package)) {
			found = r
		}
	}
	return found
}

// inFile returns the resources of one file of the package in dir.
func inFile(resources []*krm.Resource, dir, file string) (found []*krm.Resource) {
	for _, r := range resources {
		if r.Package == dir && r.Path == file {
			found = append(found, r)
		}
	}
	return found
}

// isAnnotated reports whether the package's Kptfile has an annotation with the value "true".
func (p *pkg) isAnnotated(key string) bool {
	return findKptfile(p.resources).Text("metadata", "annotations", key) == "true"
}

func (p *pkg) isBreadthFirst() bool { return p.isAnnotated("kpt.dev/bfs-rendering") }

// runOrder lists a root package and its subpackages in the order that its Kptfile asks for.
func (p *pkg) runOrder() []*pkg {
	if p.isBreadthFirst() {
		return p.levelOrder()
	}
	return p.postorder()
}

// postorder lists each package after its subpackages, which is kpt's default order.
func (p *pkg) postorder() (order []*pkg) {
	for _, child := range p.children {
		order = append(order, child.postorder()...)
	}
	return append(order, p)
}

// levelOrder lists the packages breadth first, each before its subpackages.
func (p *pkg) levelOrder() []*pkg {
	order := []*pkg{p}
	for i := 0; i < len(order); i++ {
		order = append(order, order[i].children...)
	}
	return order
}

// gather moves the resources of all subpackages into this package, after its own, and returns them all.
func (p *pkg) gather() []*krm.Resource {
	for _, child := range p.children {
		p.resources = append(p.resources, child.gather()...)
		child.resources = nil
	}
	return p.resources
}

// scatter undoes gather: it gives each resource back to the package that holds its file.
func (p *pkg) scatter(packages map[string]*pkg) {
	all := p.resources
	p.resources = nil
	for _, r := range all {
		owner := nearest(packages, r.Package)
		owner.resources = append(owner.resources, r)
	}
}
