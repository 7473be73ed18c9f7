package krm

import (
	"bytes"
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
		content, err := p.text.bytes()
		if err != nil {
			return err
		}
		o.files = append(o.files, atomicwrite.Change{Path: path.Join(subdir, p.path), After: content, Mode: p.mode()})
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
	// isNew is set if the directory does not exist yet.
	isNew bool
}

// Plan compares the output with a directory, which need not exist. A manifest that the output lacks is to be deleted,
// unless .krmignore lists it. All other files stay. With toWrite, Plan first undoes an interrupted write, and tells warn.
func (o *Output) Plan(ctx context.Context, dir string, toWrite bool, warn func(string)) (*Overwrite, error) {
	// The caller has checked the packages' directories, but a link in one of them can lead here.
	if err := CheckOverwrite(dir, slices.Sorted(slices.Values(o.sources))...); err != nil {
		return nil, err
	}
	if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
		abs, err := filepath.Abs(dir)
		return &Overwrite{Dir: atomicwrite.Dir{Path: abs, Shown: dir}, Changes: o.files, isNew: true}, err
	}
	found, err := findSettledFiles(ctx, dir, ReadOptions{ToWrite: toWrite, Warn: warn})
	if err != nil {
		return nil, err
	}
	if err := errors.Join(found.unreadable...); err != nil {
		return nil, err
	}
	// These are the files with a manifest's name that .krmignore does not list.
	unclaimed := map[string]bool{}
	for _, f := range found.files {
		unclaimed[f.path] = true
	}
	w := &Overwrite{Dir: found.dir}
	if err := w.planWrites(o.files, unclaimed); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(unclaimed)) {
		if slices.ContainsFunc(o.kept, func(subdir string) bool { return isWithin(subdir, name) }) {
			continue
		}
		if err := w.planDeletion(name); err != nil {
			return nil, err
		}
	}
	return w, nil
}

// planWrites adds a change for each file that differs from the output's, and takes all of those out of unclaimed.
func (w *Overwrite) planWrites(files []atomicwrite.Change, unclaimed map[string]bool) error {
	paths := &pathResolver{dir: w.Dir, names: map[string][]string{}}
	claimed := map[string]bool{}
	for _, change := range files {
		name, err := paths.resolveEntry(change.Path)
		if err != nil {
			return err
		}
		if claimed[name] {
			return fmt.Errorf("two files of the output would both be %s; give each a path of its own", w.Dir.Show(name))
		}
		claimed[name] = true
		isListed := unclaimed[name]
		delete(unclaimed, name)

		change.Path = name
		change.Before, err = limitio.ReadRegularFile(w.Dir.Abs(name), maxBytes)
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return err
		case equalButForLineEnds(change.Before, change.After):
			continue
		default:
			if err := w.checkReplaceable(change, isListed); err != nil {
				return err
			}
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

// checkReplaceable returns an error if a file that is in the output's way is not an earlier output.
func (w *Overwrite) checkReplaceable(change atomicwrite.Change, isListed bool) error {
	shown := w.Dir.Show(change.Path)
	if _, err := os.Readlink(w.Dir.Abs(change.Path)); err == nil {
		return fmt.Errorf("the output has %s, which is a link; delete the link", shown)
	}
	if isListed {
		return nil
	}
	if isResourceFile(path.Base(change.Path)) {
		return fmt.Errorf("the output has %s, which .krmignore protects; delete the file, or take it out of .krmignore", shown)
	}
	if manifest, _ := isManifest(change.Path, change.Before); !manifest {
		return fmt.Errorf("the output has %s, which exists and is not a manifest; move or delete that file", shown)
	}
	return nil
}

// planDeletion adds a change for a file that the output lacks, if it is a manifest.
func (w *Overwrite) planDeletion(name string) error {
	content, err := limitio.ReadRegularFile(w.Dir.Abs(name), maxBytes)
	if err != nil {
		return err
	}
	manifest, doubt := isManifest(name, content)
	if doubt != nil {
		return fmt.Errorf("%w; the file is not in the output, and may or may not be an old manifest, "+
			"so delete it or list it in .krmignore", InFile(w.Dir.Show(name), doubt))
	}
	if manifest {
		w.Changes = append(w.Changes, atomicwrite.Change{Path: name, Before: content, Removes: true})
	}
	return nil
}

// isManifest reports whether a file holds resources and nothing else. It returns an error if the file can be neither
// deleted nor left safely: if it has other data beside resources, or looks like a manifest but does not parse.
func isManifest(name string, content []byte) (bool, error) {
	f, err := parseWithinLimits(string(content))
	if err != nil {
		looksLikeResource := bytes.Contains(content, []byte("apiVersion")) && bytes.Contains(content, []byte("kind"))
		if looksLikeResource && !bytes.Contains(content, []byte("{{")) {
			return false, err
		}
		return false, nil
	}
	problems := f.readResources("", name)
	if len(f.resources) > 0 && len(problems) > 0 {
		return false, problems[0]
	}
	return len(f.resources) > 0, nil
}

func parseWithinLimits(raw string) (*file, error) {
	source, err := decodeText(raw)
	if err != nil {
		return nil, err
	}
	if budget := (nodeBudget{limit: maxNodes}); !budget.add(source) {
		return nil, errTooManyNodes
	}
	return parseFile(source, new(yamlnode.Parser))
}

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
