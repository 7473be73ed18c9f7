package krm

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/atomicwrite"
)

// A plannedFile is what a path is to hold.
type plannedFile struct {
	path string
	// old is the file as it was read, or nil.
	old       *file
	resources []*Resource
	text      text
	deleted   bool
}

// Plan returns the changes that make the tree hold the resources. With prune,
// a file whose resources have all gone is deleted.
func (t *Tree) Plan(resources []*Resource, prune bool) ([]atomicwrite.Change, error) {
	paths := newPathResolver(t.Dir)
	byFile, err := groupByFile(resources, func(name string) (string, error) {
		if t.files[name] != nil {
			return name, nil
		}
		return paths.resolve(path.Split(name))
	})
	if err != nil {
		return nil, err
	}
	for name, f := range t.files {
		if prune && byFile[name] == nil && len(f.resources) > 0 {
			byFile[name] = []*Resource{}
		}
	}
	planned, err := planFiles(byFile, t.files)
	if err != nil {
		return nil, err
	}
	planned, err = t.resolveLinks(planned, paths)
	if err != nil {
		return nil, err
	}
	return t.changes(planned)
}

// changes turns the planned files into changes. Deletions come last, so that a moved resource is always in some file.
func (t *Tree) changes(planned []*plannedFile) ([]atomicwrite.Change, error) {
	var writes, deletions []atomicwrite.Change
	for _, p := range planned {
		if p.isUnchanged() {
			continue
		}
		change := atomicwrite.Change{Path: p.path, Mode: p.mode()}
		if p.old != nil {
			change.Before = p.old.bytes()
			change.Removes = p.removesResources()
		}
		if p.deleted {
			deletions = append(deletions, change)
			continue
		}
		change.After = p.text.bytes()
		needed, err := t.needsWrite(p, change.After)
		if err != nil {
			return nil, err
		}
		if needed {
			writes = append(writes, change)
		}
	}
	return append(writes, deletions...), nil
}

// groupByFile groups resources by the name that resolve returns for their file.
func groupByFile(resources []*Resource, resolve func(string) (string, error)) (map[string][]*Resource, error) {
	byFile := map[string][]*Resource{}
	for _, r := range resources {
		name := r.Path
		if name == "" {
			name = defaultPath(r.Node)
		}
		name, err := cleanPath(name, false)
		if err != nil {
			return nil, err
		}
		name, err = resolve(path.Join(r.Package, name))
		if err != nil {
			return nil, err
		}
		byFile[name] = append(byFile[name], r)
	}
	return byFile, nil
}

// planFiles lays out each file, and returns them sorted. The files as they were read are in old.
func planFiles(byFile map[string][]*Resource, old map[string]*file) ([]*plannedFile, error) {
	var planned []*plannedFile
	for _, name := range slices.Sorted(maps.Keys(byFile)) {
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			if byFile[dir] != nil {
				return nil, fmt.Errorf("%s is to be both a file and a directory", dir)
			}
		}
		planned = append(planned, &plannedFile{path: name, old: old[name], resources: byFile[name]})
	}
	var workers errgroup.Group
	workers.SetLimit(runtime.GOMAXPROCS(0))
	errs := make([]error, len(planned))
	for i, p := range planned {
		workers.Go(func() error {
			errs[i] = p.layOut()
			return errs[i]
		})
	}
	if workers.Wait() != nil {
		return nil, cmp.Or(errs...) // Report the first file's error, whichever worker failed first.
	}
	return planned, nil
}

func (p *plannedFile) isUnchanged() bool { return p.old != nil && !p.deleted && p.text == p.old.text }

func (p *plannedFile) mode() fs.FileMode {
	if p.old != nil {
		return p.old.mode
	}
	if origin := p.resources[0].origin; origin != nil { // Keep the old file's mode, so that a moved Secret stays private.
		return origin.file.mode
	}
	return 0o666
}

// removesResources reports whether the old file has an object that the new one lacks.
func (p *plannedFile) removesResources() bool {
	staying := map[identity]int{}
	for _, r := range p.resources {
		staying[identityOf(r.Node)]++
	}
	for _, r := range p.old.resources {
		id := identityOf(r.Node)
		if staying[id] == 0 {
			return true
		}
		staying[id]--
	}
	return false
}

// losesDocuments reports whether a resource leaves the file. Unlike removesResources, it does not count a rename.
func (p *plannedFile) losesDocuments() bool {
	staying := map[*yaml.Node]bool{}
	for _, r := range p.resources {
		if r.origin != nil && r.origin.file == p.old {
			staying[r.asRead()] = true
		}
	}
	return p.old != nil && len(staying) < len(p.old.resources)
}

// needsWrite reports whether a planned file has to be written. It fails if a file that was not read is in the way,
// unless that already has the planned content.
func (t *Tree) needsWrite(p *plannedFile, content []byte) (needed bool, err error) {
	if p.old != nil {
		return true, nil
	}
	info, err := os.Lstat(t.Abs(p.path))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return true, nil
	case err != nil:
		return false, fmt.Errorf("cannot write %s: %w", t.Show(p.path), err)
	case info.IsDir():
		return false, fmt.Errorf("cannot write a resource to %s: it is a directory", t.Show(p.path))
	case info.Mode().IsRegular() && info.Size() == int64(len(content)):
		if present, err := os.ReadFile(t.Abs(p.path)); err != nil || bytes.Equal(present, content) {
			return false, err
		}
	}
	return false, fmt.Errorf("a resource is to go to %s, which exists but was not read "+
		"as resources and would be lost; move or delete that file", t.Show(p.path))
}

// resolveLinks replaces the plan for each symbolic link with a plan for its target, which must be in the tree if it
// changes. If a file has several names, an edit under one name applies to all. It is an error to edit two names
// differently, or to remove a resource under one name while another keeps it.
func (t *Tree) resolveLinks(planned []*plannedFile, paths *pathResolver) ([]*plannedFile, error) {
	var direct []*plannedFile
	byTarget := map[string]*plannedFile{}
	for _, p := range planned {
		target := p.path
		// A deleted link is not resolved, since deleting it leaves its target alone.
		if p.old != nil && p.old.isLink && !p.deleted {
			var err error
			target, err = paths.resolve(p.path, "")
			if err != nil && p.isUnchanged() {
				continue
			}
			if err != nil {
				return nil, err
			}
		}
		resolved := *p
		resolved.path = target
		other := byTarget[target]
		switch {
		case other == nil:
			byTarget[target] = &resolved
			direct = append(direct, &resolved)
		case other.deleted == p.deleted && other.text == p.text:
		case p.isUnchanged() && !other.losesDocuments():
		case other.isUnchanged() && !p.losesDocuments():
			*other = resolved
		default:
			return nil, fmt.Errorf("%s is linked with another file of the package, and the two would now differ; "+
				"list the link in .krmignore", t.Show(p.path))
		}
	}
	return direct, nil
}
