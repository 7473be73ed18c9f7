package krm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/atomicwrite"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
	"github.com/kubectl-fnrunner/fnrunner/internal/limitio"
)

// An Output collects the files that a directory is to hold, from one package or several. The zero value is empty.
type Output struct {
	files []atomicwrite.Change
	// sources are the files that the resources were read from.
	sources []string
	// kept are the subdirectories whose files stay as they are.
	kept []string
}

// Add lays resources out as files below a subdirectory, which is a slash path or "".
// The source is the tree that they were read from, or nil.
func (o *Output) Add(subdir string, resources []*Resource, source *Tree) error {
	var old map[string]*file
	if source != nil {
		old = source.files
		for name := range old {
			o.sources = append(o.sources, source.Abs(name))
		}
	}
	byFile, err := groupByFile(resources, func(name string) (string, error) { return name, nil })
	if err != nil {
		return err
	}
	planned, err := planFiles(byFile, old)
	if err != nil {
		return err
	}
	for _, p := range planned {
		o.files = append(o.files, atomicwrite.Change{Path: path.Join(subdir, p.path), After: p.text.bytes(), Mode: p.mode()})
	}
	return nil
}

// Keep makes Plan leave a subdirectory alone. It is for the output of a package that was not rendered this time.
func (o *Output) Keep(subdir string) {
	o.kept = append(o.kept, strings.TrimPrefix(path.Clean("/"+subdir), "/"))
}

// WriteDir writes the resources to a new directory, completely or not at all. The source is the tree that they were
// read from, or nil.
func WriteDir(ctx context.Context, dir string, resources []*Resource, source *Tree) error {
	var output Output
	if err := output.Add("", resources, source); err != nil {
		return err
	}
	return atomicwrite.CreateDir(ctx, dir, output.files)
}

// CheckOverwrite returns an error if dir exists and is no directory, or if it overlaps one of the sources.
// Those are files or directories. Either side may be reached through links, and need not exist yet.
func CheckOverwrite(dir string, sources ...string) error {
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return fmt.Errorf("%s is not a directory", dir)
	}
	output, err := lineageOf(dir)
	if err != nil {
		return err
	}
	for _, source := range sources {
		input, err := lineageOf(source)
		if err != nil {
			return err
		}
		if output.contains(input) || input.contains(output) {
			return fmt.Errorf("cannot overwrite %s, since it overlaps %s; name a directory outside of that", dir, source)
		}
	}
	return nil
}

// A lineage identifies a path by its files and not by their names, which links and letter case make ambiguous.
type lineage struct {
	// existing holds the last part of the path that exists, and then each of its parents.
	existing []fs.FileInfo
	// missing is the rest of the path, with slashes.
	missing string
}

func lineageOf(name string) (lineage, error) {
	var l lineage
	found, err := atomicwrite.Resolve(name)
	if errors.Is(err, fs.ErrNotExist) && filepath.Dir(name) != name {
		name = filepath.Clean(name)
		l, err = lineageOf(filepath.Dir(name))
		l.missing = path.Join(l.missing, filepath.Base(name))
		return l, err
	}
	for name = found.Path; err == nil; name = filepath.Dir(name) {
		var info fs.FileInfo
		info, err = os.Stat(name)
		l.existing = append(l.existing, info)
		if name == filepath.Dir(name) {
			break
		}
	}
	return l, err
}

// contains reports whether the other path is this one, or lies below it.
func (l lineage) contains(other lineage) bool {
	if l.missing != "" {
		return os.SameFile(l.existing[0], other.existing[0]) && isWithin(l.missing, other.missing)
	}
	return slices.ContainsFunc(other.existing, func(parent fs.FileInfo) bool { return os.SameFile(l.existing[0], parent) })
}

// An Overwrite is a plan that makes a directory hold exactly an Output.
type Overwrite struct {
	Dir atomicwrite.Dir
	// Changes has the files to write, and then those to delete.
	Changes []atomicwrite.Change
	// Hidden has the files that are not in the output and could be deployed, but stay. Those are the ones that
	// .krmignore lists, or that lie where no package's files do, such as in a nested git checkout.
	Hidden []string
	// isNew is set if the directory does not exist yet.
	isNew bool
}

// Plan compares the output with a directory, which need not exist. A manifest that the output lacks is to be deleted,
// unless .krmignore lists it. All other files stay. With toWrite, Plan first undoes an interrupted write, and tells warn.
func (o *Output) Plan(ctx context.Context, dir string, toWrite bool, warn func(string)) (*Overwrite, error) {
	for _, f := range o.files {
		if !isResourceFile(path.Base(f.Path)) {
			return nil, fmt.Errorf("the output has %s, which a later overwrite would not know for a manifest; "+
				"give it a path that ends in .yaml, .yml or .json", f.Path)
		}
	}
	// The caller has checked the packages' directories, but a link in one of them can lead here.
	if err := CheckOverwrite(dir, slices.Sorted(slices.Values(o.sources))...); err != nil {
		return nil, err
	}
	if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
		abs, err := filepath.Abs(dir)
		return &Overwrite{Dir: atomicwrite.Dir{Path: abs, Shown: dir}, Changes: o.files, isNew: true}, err
	}
	found, err := findSettledFiles(ctx, dir, ReadOptions{ToWrite: toWrite, Hidden: ReadHidden, Warn: warn})
	if err != nil {
		return nil, err
	}
	if err := errors.Join(found.unreadable...); err != nil {
		return nil, err
	}
	w := &Overwrite{Dir: found.dir}
	// unclaimed says of each file with a manifest's name whether it is protected.
	unclaimed := map[string]bool{}
	for _, f := range found.files {
		unclaimed[f.path] = f.hidden || w.isInNestedCheckout(f.path)
	}
	if err := w.planWrites(o.files, unclaimed); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(unclaimed)) {
		if slices.ContainsFunc(o.kept, func(subdir string) bool { return isWithin(subdir, name) }) {
			continue
		}
		if err := w.planDeletion(name, unclaimed[name]); err != nil {
			return nil, err
		}
	}
	return w, nil
}

func (w *Overwrite) isInNestedCheckout(name string) bool {
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if _, err := os.Lstat(w.Dir.Abs(path.Join(dir, ".git"))); err == nil {
			return true
		}
	}
	return false
}

// planWrites adds a change for each file that differs from the output's, and takes all of those out of unclaimed.
func (w *Overwrite) planWrites(files []atomicwrite.Change, unclaimed map[string]bool) error {
	paths := newPathResolver(w.Dir)
	claimed := map[string]bool{}
	for _, change := range files {
		name, err := paths.resolve(path.Split(change.Path))
		if err != nil {
			return err
		}
		if claimed[name] {
			return fmt.Errorf("two files of the output would both be %s; give each a path of its own", w.Dir.Show(name))
		}
		claimed[name] = true
		isProtected := unclaimed[name]
		delete(unclaimed, name)

		change.Path = name
		change.Before, err = limitio.ReadRegularFile(w.Dir.Abs(name), maxBytes)
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return err
		case equalButForLineEnds(change.Before, change.After):
			continue
		case isProtected || isLink(w.Dir.Abs(name)):
			return fmt.Errorf("cannot replace %s: it is a link, is listed in .krmignore, or lies in another checkout; "+
				"delete it, or leave it out of the output", w.Dir.Show(name))
		default:
			change.Removes = true
		}
		w.Changes = append(w.Changes, change)
	}
	return nil
}

// equalButForLineEnds ignores the line ends that git may have converted in a checkout.
func equalButForLineEnds(a, b []byte) bool {
	return bytes.Equal(bytes.ReplaceAll(a, []byte("\r\n"), []byte("\n")), bytes.ReplaceAll(b, []byte("\r\n"), []byte("\n")))
}

func isLink(name string) bool {
	_, err := os.Readlink(name)
	return err == nil
}

// planDeletion deals with a file that the output lacks. It is deleted if it holds only resources, and stays if it
// holds none. Any other can be neither deleted nor left safely, and is an error.
func (w *Overwrite) planDeletion(name string, isProtected bool) error {
	content, err := limitio.ReadRegularFile(w.Dir.Abs(name), maxBytes)
	if err != nil {
		return err
	}
	found := foundFile{path: name, shown: w.Dir.Show(name)}
	found.text, found.decodeErr = decodeText(string(content))
	if budget := (nodeBudget{limit: maxNodes}); !budget.add(found.text) {
		return InFile(found.shown, errTooManyNodes)
	}
	deployable, err := found.deployable(new(yamlnode.Parser))
	parsed := found.parse(new(yamlnode.Parser))
	isBrokenManifest := parsed.file == nil && !parsed.isSkippable()
	switch {
	case len(deployable) == 0 && err == nil && (isProtected || !isBrokenManifest):
	case isProtected:
		w.Hidden = append(w.Hidden, name)
	case len(parsed.problems) == 0:
		w.Changes = append(w.Changes, atomicwrite.Change{Path: name, Before: content, Removes: true})
	default:
		return fmt.Errorf("%w; the file is not in the output, and holds more than an old manifest would, "+
			"so delete it or list it in .krmignore", InFile(found.shown, parsed.problems[0]))
	}
	return nil
}

// CheckUnknownSource returns an error if the plan deletes what may be the source of an output that came from a pipe:
// the pipe's own input file, which may be nil, a Kptfile, a kustomization, or any file if the directory holds the
// working directory.
func (w *Overwrite) CheckUnknownSource(input fs.FileInfo) error {
	output, outputErr := lineageOf(w.Dir.Path)
	workingDir, err := lineageOf(".")
	if err := cmp.Or(outputErr, err); err != nil {
		return err
	}
	for _, change := range w.Changes {
		if change.After != nil {
			continue
		}
		info, err := os.Stat(w.Dir.Abs(change.Path))
		isInput := err == nil && os.SameFile(info, input)
		isPackage := path.Base(change.Path) == Kptfile || hasKustomizationName(change.Path)
		if isInput || isPackage || output.contains(workingDir) {
			return fmt.Errorf("%s would be deleted, but may be a source of the input; "+
				"delete it yourself, or name a directory that holds only output", w.Dir.Show(change.Path))
		}
	}
	return nil
}

// HasSources reports whether the output was read from files, and not from a pipe.
func (o *Output) HasSources() bool { return len(o.sources)+len(o.kept) > 0 }

// Apply makes all of the changes or none. It then removes the directories that the deletions have emptied.
func (w *Overwrite) Apply(ctx context.Context) error {
	if w.isNew {
		return atomicwrite.CreateDir(ctx, w.Dir.Shown, w.Changes)
	}
	if err := w.Dir.Apply(ctx, w.Changes); err != nil {
		return err
	}
	for _, change := range w.Changes {
		for dir := path.Dir(change.Path); change.After == nil && dir != "."; dir = path.Dir(dir) {
			if os.Remove(w.Dir.Abs(dir)) != nil { // The directory has other files.
				break
			}
		}
	}
	return nil
}
