package krm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	gitignore "github.com/monochromegane/go-gitignore"
	kubeyaml "sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/atomicwrite"
	"github.com/kubectl-fnrunner/fnrunner/internal/limitio"
)

const ignoreFile = ".krmignore"

// IsInput reports whether ReadTree would read a file of this name: a manifest, a Kptfile or a .krmignore.
func IsInput(name string) bool {
	return isResourceFile(filepath.Base(name)) || filepath.Base(name) == ignoreFile
}

func isResourceFile(name string) bool {
	ext := path.Ext(name)
	return name == Kptfile || ext == ".yaml" || ext == ".yml" || ext == ".json"
}

// A foundFile is a manifest that the walk has found. It is read only after the sizes of all have been checked.
type foundFile struct {
	pkg    string
	path   string
	shown  string
	info   fs.FileInfo
	isLink bool
	// ignored is set for a Kptfile that .krmignore lists, and hidden for any other file that is read only for a policy.
	ignored bool
	hidden  bool
	// The file's text is set when it is read. If it cannot be decoded, decodeErr says why.
	text      text
	decodeErr error
}

func (f foundFile) pathInPackage() string { return strings.TrimPrefix(f.path[len(f.pkg):], "/") }

// A walker finds a tree's files. All its paths are relative to the root, with slashes.
type walker struct {
	dir         atomicwrite.Dir
	byPackage   bool
	readsHidden bool
	skip        []string

	files     []foundFile
	size      int64
	packages  []string
	leftovers []string
	// skippedLinks may lead to directories outside the tree. followed has the directories that were entered for a policy.
	skippedLinks []string
	followed     []string
	// unreadable holds an error for each manifest that is not a regular file, or a link to one.
	unreadable []error
}

// A walkScope is the package and the .krmignore rules that a directory inherits from its parents.
type walkScope struct {
	pkg    string
	ignore gitignore.IgnoreMatcher
	// ignored is set below a directory that .krmignore lists. The walk looks only for subpackages there, as kpt does.
	ignored bool
	// hidden is set below a directory that is entered only for a policy. Nothing there is a package.
	hidden bool
}

func (w *walker) walk(dir string, scope walkScope) error {
	if slices.Contains(w.skip, w.dir.Abs(dir)) {
		return nil
	}
	entries, err := os.ReadDir(w.dir.Abs(dir))
	if err != nil && !scope.ignored {
		return err
	}
	if err := w.addKustomizeResources(dir, entries, scope); err != nil {
		return err
	}
	isKptfile := func(e fs.DirEntry) bool { return e.Name() == Kptfile && !e.IsDir() }
	isPackage := !scope.hidden && slices.ContainsFunc(entries, isKptfile)
	if isPackage || (dir == "" && !scope.hidden) {
		scope.ignored = false
		if scope.ignore, err = readIgnore(w.dir.Abs(dir), w.dir.Show(path.Join(dir, ignoreFile))); err != nil {
			return err
		}
	}
	if isPackage && w.byPackage {
		scope.pkg = dir
		w.packages = append(w.packages, dir)
	}
	for _, entry := range entries {
		if err := w.visit(path.Join(dir, entry.Name()), entry, scope); err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) visit(rel string, entry fs.DirEntry, scope walkScope) error {
	if scope.hidden {
		return w.visitHidden(rel, entry, scope)
	}
	name := entry.Name()
	scope.ignored = scope.ignored || scope.ignore.Match(w.dir.Abs(rel), entry.IsDir())
	mayBePackage := w.byPackage && (entry.IsDir() || name == Kptfile)
	isMountData := entry.IsDir() && strings.HasPrefix(name, "..") // a mounted ConfigMap keeps its files there, and links to each
	switch {
	case atomicwrite.IsLeftover(name):
		w.leftovers = append(w.leftovers, rel)
		return w.visitHidden(rel, entry, scope)
	case name == ".git" || isMountData || (scope.ignored && !mayBePackage):
		return w.visitHidden(rel, entry, scope)
	case entry.Type() == fs.ModeSymlink && isEditorLock(w.dir.Abs(rel)):
	case entry.IsDir():
		return w.walk(rel, scope)
	case isResourceFile(name):
		return w.add(foundFile{pkg: scope.pkg, path: rel, ignored: scope.ignored, isLink: !entry.Type().IsRegular()})
	case entry.Type() == fs.ModeSymlink:
		w.checkLinkedDirectory(rel)
		return w.visitHidden(rel, entry, scope)
	}
	return nil
}

// visitHidden finds the manifests at or below a path that the package's pipeline does not read, if a policy needs them.
func (w *walker) visitHidden(rel string, entry fs.DirEntry, scope walkScope) error {
	switch {
	case !w.readsHidden || entry.Name() == ".git":
	case entry.IsDir() || (entry.Type() == fs.ModeSymlink && w.followOnce(rel)):
		scope.hidden = true
		return w.walk(rel, scope)
	case isResourceFile(entry.Name()):
		return w.addHidden(rel, scope)
	}
	return nil
}

func (w *walker) addHidden(rel string, scope walkScope) error {
	// Skip anything but a regular file, since only those can be deployed.
	if info, err := os.Stat(w.dir.Abs(rel)); err == nil && info.Mode().IsRegular() {
		return w.add(foundFile{pkg: scope.pkg, path: rel, hidden: true})
	}
	return nil
}

// followOnce reports whether a link leads to a directory outside the tree that the walk has not been led to before.
// kustomize follows such links, so a policy must too.
func (w *walker) followOnce(rel string) bool {
	target := w.directoryOutside(rel)
	if target == "" || slices.Contains(w.followed, target) {
		return false
	}
	w.followed = append(w.followed, target)
	return true
}

// directoryOutside returns the directory that a link leads to, or "" if that is none or is in the tree.
func (w *walker) directoryOutside(rel string) string {
	target, _ := filepath.EvalSymlinks(w.dir.Abs(rel))
	info, err := os.Stat(target)
	if err != nil || !info.IsDir() || isWithin(filepath.ToSlash(w.dir.Path), filepath.ToSlash(target)) {
		return ""
	}
	return target
}

// addKustomizeResources finds, for a policy, the files that a directory's kustomization lists
// and whose names are not a manifest's.
func (w *walker) addKustomizeResources(dir string, entries []fs.DirEntry, scope walkScope) error {
	for _, entry := range entries {
		if !w.readsHidden || !hasKustomizationName(entry.Name()) {
			continue
		}
		// Read it with kustomize's own leniency. A file that fails here builds nothing.
		var kustomization struct{ Resources, Bases []string }
		raw, _ := limitio.ReadRegularFile(w.dir.Abs(path.Join(dir, entry.Name())), maxBytes)
		_ = kubeyaml.Unmarshal(raw, &kustomization)
		for _, name := range slices.Concat(kustomization.Resources, kustomization.Bases) {
			if !filepath.IsLocal(name) || isResourceFile(path.Base(name)) {
				continue
			}
			if err := w.addHidden(path.Join(dir, name), scope); err != nil {
				return err
			}
		}
	}
	return nil
}

// walkFile finds a single file, and what an interrupted write has left in its directory.
func (w *walker) walkFile(name string) error {
	entries, _ := os.ReadDir(w.dir.Path) // ignore the error: the file may be readable although its directory is not
	for _, entry := range entries {
		if atomicwrite.IsLeftover(entry.Name()) {
			w.leftovers = append(w.leftovers, entry.Name())
		}
	}
	return w.add(foundFile{path: name})
}

// readIgnore reads a directory's .krmignore, if it has one. Errors call that file by the name shown.
func readIgnore(dir, shown string) (gitignore.IgnoreMatcher, error) {
	raw, err := limitio.ReadRegularFile(filepath.Join(dir, ignoreFile), maxIgnoreFile)
	if errors.Is(err, fs.ErrNotExist) {
		if err := checkNotDangling(filepath.Join(dir, ignoreFile)); err != nil {
			return nil, InFile(shown, err)
		}
		return gitignore.DummyIgnoreMatcher(false), nil
	}
	if err != nil {
		return nil, err
	}
	patterns, err := decodeText(string(raw))
	if err != nil {
		return nil, InFile(shown, err)
	}
	return gitignore.NewGitIgnoreFromReader(dir, strings.NewReader(patterns.content)), nil
}

// isEditorLock reports whether a link is the lock that Emacs puts beside an open file: ".#NAME", pointing to USER@HOST.PID.
func isEditorLock(link string) bool {
	target, err := os.Readlink(link)
	if err != nil || !strings.HasPrefix(filepath.Base(link), ".#") || !strings.Contains(target, "@") {
		return false
	}
	_, err = os.Stat(link)
	return err != nil
}

// checkLinkedDirectory records a link that may lead to a directory outside the tree. Like kpt and kubectl,
// the walk does not follow it. A dangling link with a file extension, such as README.md, is taken for a file's.
func (w *walker) checkLinkedDirectory(rel string) {
	_, err := os.Stat(w.dir.Abs(rel))
	if w.directoryOutside(rel) != "" || (err != nil && path.Ext(rel) == "") {
		w.skippedLinks = append(w.skippedLinks, rel)
	}
}

// checkNotDangling is for a path that could not be opened. It returns an error if that is a link, and nil if nothing is there.
func checkNotDangling(name string) error {
	target, err := os.Readlink(name)
	if err != nil {
		return nil //nolint:nilerr // it is no link
	}
	return fmt.Errorf("it is a link to %s, which does not exist; restore that (a git submodule may be missing), or remove the link",
		target)
}

// add records a manifest. One that cannot be read is reported later, since undoing an interrupted write may fix it.
func (w *walker) add(found foundFile) error {
	found.shown = w.dir.Show(found.path)
	info, err := os.Stat(w.dir.Abs(found.path))
	if errors.Is(err, fs.ErrNotExist) { // unless it is a link, it was deleted during the walk
		if err := checkNotDangling(w.dir.Abs(found.path)); err != nil {
			w.unreadable = append(w.unreadable, InFile(found.shown, err))
		}
		return nil
	}
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		err := errors.New("it is not a regular file, or a link to one; list it in .krmignore")
		w.unreadable = append(w.unreadable, InFile(found.shown, err))
		return nil
	}
	w.size += info.Size()
	if w.size > maxBytes {
		return fmt.Errorf("%s: %w", found.shown, tooManyBytes(maxBytes))
	}
	found.info = info
	w.files = append(w.files, found)
	return nil
}

// sameFiles reports whether two walks found the very same files, unchanged.
func (w *walker) sameFiles(other *walker) bool {
	return slices.EqualFunc(w.files, other.files, func(a, b foundFile) bool {
		isUnchanged := a.info.Size() == b.info.Size() && a.info.ModTime().Equal(b.info.ModTime())
		return a.path == b.path && isUnchanged && os.SameFile(a.info, b.info)
	})
}
