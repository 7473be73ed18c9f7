package krm

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/atomicwrite"
)

// isWithin reports whether a slash path is dir or lies below it. The root is "".
func isWithin(dir, other string) bool {
	return dir == "" || other == dir || strings.HasPrefix(other, dir+"/")
}

// defaultPath returns the file that kpt chooses for a new resource with no path annotation.
func defaultPath(n *yaml.Node) string {
	id := identityOf(n)
	name := cmp.Or(id.name, strings.TrimRight(id.generateName, "-"))
	return path.Join(id.namespace, strings.ToLower(id.kind)+"_"+name+".yaml")
}

// cleanPath cleans a path that a function gave. It refuses a directory, and a path into .git or out of the package.
func cleanPath(name string, rooted bool) (string, error) {
	clean := path.Clean(filepath.ToSlash(name))
	if rooted { // kpt's render reads an absolute path as relative to the package
		clean = strings.TrimPrefix(clean, "/")
	}
	switch {
	case clean == "." || clean == "" || strings.HasSuffix(name, "/"):
		return "", fmt.Errorf("the path %q names a directory, not a file", name)
	case !filepath.IsLocal(filepath.FromSlash(clean)):
		return "", fmt.Errorf("function must not modify resources outside of package: resource has path %q", name)
	case slices.Contains(strings.Split(strings.ToLower(clean), "/"), ".git"):
		return "", fmt.Errorf("the path %q leads into .git", name)
	}
	return clean, nil
}

// A pathResolver maps every path to one file, through links or in another letter
// case, to a single name. That is the name under which walking the tree finds the file.
type pathResolver struct {
	dir atomicwrite.Dir
	// names holds the sorted entries of the directories that were listed.
	names map[string][]string
}

func newPathResolver(dir atomicwrite.Dir) *pathResolver {
	return &pathResolver{dir: dir, names: map[string][]string{}}
}

// resolve follows the links of a path, and then appends a name, which it does not follow. The name may be "".
// It refuses a result outside the package.
func (r *pathResolver) resolve(followed, name string) (string, error) {
	target, linkErr := r.followLinks(path.Clean(followed))
	resolved, err := cleanPath(path.Join(target, name), false)
	if linkErr != nil || err != nil {
		return "", fmt.Errorf("%s would change, but a symbolic link leads it out of the package; "+
			"list it in .krmignore, or replace the link with a copy", r.dir.Show(path.Join(followed, name)))
	}
	return r.storedSpelling(resolved)
}

// followLinks resolves as much of a path as exists.
func (r *pathResolver) followLinks(rel string) (string, error) {
	if _, err := os.Lstat(r.dir.Abs(rel)); err != nil && rel != "." {
		parent, err := r.followLinks(path.Dir(rel))
		return path.Join(parent, path.Base(rel)), err
	}
	target, err := filepath.EvalSymlinks(r.dir.Abs(rel))
	if err != nil {
		return "", err
	}
	target, err = filepath.Rel(r.dir.Path, target)
	return filepath.ToSlash(target), err
}

// storedSpelling returns a path as its directories list it. A file system may
// find a file by other spellings too: in another letter case, or Unicode form.
func (r *pathResolver) storedSpelling(rel string) (string, error) {
	if rel == "." {
		return rel, nil
	}
	dir, err := r.storedSpelling(path.Dir(rel))
	if err != nil {
		return "", err
	}
	name := path.Base(rel)
	info, err := os.Lstat(r.dir.Abs(path.Join(dir, name)))
	if err != nil {
		return path.Join(dir, name), nil //nolint:nilerr // the file does not exist yet
	}
	names, err := r.list(dir)
	if err != nil {
		return "", err
	}
	if _, listed := slices.BinarySearch(names, name); listed {
		return path.Join(dir, name), nil
	}
	// Try letter case first: comparing inodes would also match a hard link with an unrelated name.
	stored := slices.IndexFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
	if stored < 0 {
		stored = slices.IndexFunc(names, func(other string) bool {
			otherInfo, err := os.Lstat(r.dir.Abs(path.Join(dir, other)))
			return err == nil && os.SameFile(info, otherInfo)
		})
	}
	if stored < 0 {
		return "", fmt.Errorf("%s is another name for a file of its directory; use the name that the directory lists", r.dir.Show(rel))
	}
	return path.Join(dir, names[stored]), nil
}

func (r *pathResolver) list(dir string) ([]string, error) {
	if names, ok := r.names[dir]; ok {
		return names, nil
	}
	entries, err := os.ReadDir(r.dir.Abs(dir))
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		r.names[dir] = append(r.names[dir], entry.Name())
	}
	return r.names[dir], nil
}
