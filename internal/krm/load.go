package krm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// autoIgnoreKey is the Kptfile annotation that makes kpt skip the package's files that are not KRM resources.
const autoIgnoreKey = "kpt.dev/auto-ignore-non-krm"

// A loader parses a tree's files into resources. It collects the errors of all files, so that one run names them all.
type loader struct {
	tree    *Tree
	options ReadOptions
	parser  yamlnode.Parser

	problems []error
	// skippable counts the problems that SkipNonKRM would skip, and skipped those that it did.
	skippable int
	skipped   int

	// autoIgnores says, for each directory with a Kptfile, whether that has autoIgnoreKey.
	autoIgnores map[string]bool
	autoIgnored []string
}

// A source is a file's decoded content. If decoding failed, problem says why, and text holds the raw bytes.
type source struct {
	text    text
	problem error
}

// readFiles reads the files that the walk found, and checks the limit on values before any is parsed.
func (w *walker) readFiles() ([]source, error) {
	sources := make([]source, len(w.files))
	budget := nodeBudget{limit: maxNodes}
	for i, found := range w.files {
		raw, err := readFile(w.dir.Abs(found.path), found.info.Size())
		if err != nil {
			return nil, InFile(w.dir.Show(found.path), err)
		}
		sources[i].text, sources[i].problem = decodeText(raw)
		if !budget.add(sources[i].text) {
			return nil, InFile(w.dir.Show(found.path), errTooManyNodes)
		}
		if sources[i].problem != nil {
			sources[i].text.content = raw
		}
	}
	return sources, nil
}

// readFile reads a file straight into a string, which saves a copy. It fails if the file is longer
// than the size that was counted against the limit, as a link into /proc can be.
func readFile(name string, size int64) (string, error) {
	in, err := os.Open(name)
	if err != nil {
		return "", err
	}
	defer in.Close()
	var content strings.Builder
	content.Grow(int(size))
	_, err = io.CopyBuffer(&content, io.LimitReader(in, size+1), make([]byte, min(size+1, 32<<10)))
	if int64(content.Len()) > size {
		return "", errors.New("it is longer than its size says, so it is no ordinary file; list it in .krmignore")
	}
	return content.String(), err
}

// load parses the files that were read. The name is the tree's path as the user wrote it.
func (w *walker) load(ctx context.Context, name string, sources []source, options ReadOptions) (*Tree, error) {
	for _, link := range w.skippedLinks {
		options.Warn(w.dir.Show(link) + " was skipped, since links to directories are not followed; " +
			"copy the directory, or list the link in .krmignore")
	}
	if options.ByPackage && options.Hidden != OnlyHidden && !slices.Contains(w.packages, "") {
		return nil, problem.Errorf(problem.NoKptfile, "no Kptfile found at %q; create one with `kpt pkg init`", name)
	}
	l := loader{
		tree:        &Tree{Dir: w.dir, Packages: w.packages, Size: w.size, files: map[string]*file{}},
		options:     options,
		problems:    w.unreadable,
		autoIgnores: map[string]bool{},
	}
	l.tree.SkippedLinks = w.skippedLinks
	l.tree.ReadsHidden = options.Hidden != SkipHidden
	// Every Kptfile is parsed before any file is judged, because it may excuse the files of its package.
	parsed := make([]parsedFile, len(w.files))
	for i, found := range w.files {
		if err := context.Cause(ctx); err != nil {
			return nil, err
		}
		if !found.hidden {
			parsed[i] = l.parse(found, sources[i])
		}
	}
	for i, found := range w.files {
		rejected := len(l.problems)
		if parsed[i].err != nil {
			l.rejectBroken(found, sources[i].text, parsed[i].err)
		} else if !found.hidden {
			l.add(found, parsed[i].file, parsed[i].nonKRM)
		}
		if isSkipped := l.tree.files[found.path] == nil && len(l.problems) == rejected; isSkipped {
			l.addHidden(found, sources[i])
		}
	}
	if err := l.finish(); err != nil {
		return nil, err
	}
	return l.tree, nil
}

// A parsedFile is a file with an error for each of its documents that is no resource, or else its syntax error.
type parsedFile struct {
	file   *file
	nonKRM []error
	err    error
}

func (l *loader) parse(entry foundFile, source source) parsedFile {
	if source.problem != nil {
		return parsedFile{err: source.problem}
	}
	f, err := parseFile(source.text, &l.parser)
	if err != nil {
		return parsedFile{err: err}
	}
	nonKRM := f.readResources(entry.pkg, entry.pathInPackage())
	if path.Base(entry.path) == Kptfile {
		l.autoIgnores[path.Dir(entry.path)] = slices.ContainsFunc(f.resources, func(r *Resource) bool {
			return strings.EqualFold(r.Text("metadata", "annotations", autoIgnoreKey), "true")
		})
	}
	return parsedFile{file: f, nonKRM: nonKRM}
}

// isAutoIgnored reports whether the nearest Kptfile at or above a file has autoIgnoreKey. Subpackages do not inherit it.
func (l *loader) isAutoIgnored(name string) bool {
	dir := path.Dir(name)
	if ignores, isPackage := l.autoIgnores[dir]; isPackage || dir == "." {
		return ignores
	}
	return l.isAutoIgnored(dir)
}

// add puts a parsed file into the tree, or skips or rejects it. The problems are its documents that are not resources.
func (l *loader) add(entry foundFile, f *file, problems []error) {
	isKptfile := path.Base(entry.path) == Kptfile
	switch {
	case len(problems) == 0:
	case !isKptfile && l.isAutoIgnored(entry.path):
		l.autoIgnore(entry, f, problems[0])
		return
	case isKptfile || !l.options.SkipNonKRM:
		l.reject(entry, problems[0], !isKptfile)
		return
	case len(f.resources) == 0:
		l.skipped++
		return
	default:
		// Warn of each skipped document: in a file of resources, it may be a resource with a typing mistake.
		for _, problem := range problems {
			l.options.Warn(fmt.Sprintf("a document of %s was skipped: %v", l.tree.Show(entry.path), problem))
		}
	}
	for _, r := range f.resources {
		r.Withheld = entry.ignored
		r.Ignored = entry.ignored
	}
	f.name = entry.path
	f.shown = l.tree.Show(entry.path)
	f.mode = entry.info.Mode()
	f.isLink = entry.isLink
	l.tree.files[entry.path] = f
	for _, doc := range f.docs {
		if doc.nonKRM {
			l.addHiddenDocument(entry, doc)
		}
	}
	l.tree.Resources = append(l.tree.Resources, f.resources...)
}

// autoIgnore skips a whole file, as kpt does. If that drops resources too, it says so in a warning of its own.
func (l *loader) autoIgnore(entry foundFile, f *file, problem error) {
	shown := l.tree.Show(entry.path)
	if len(f.resources) == 0 {
		l.autoIgnored = append(l.autoIgnored, shown)
		return
	}
	l.options.Warn(fmt.Sprintf("%s was skipped whole, with its %d resource(s), as %s asks: %v",
		shown, len(f.resources), autoIgnoreKey, problem))
}

// rejectBroken rejects a file that does not parse, or with SkipNonKRM skips it. It never skips a file that looks
// like a manifest with a mistake, since that would then pass every validator and be missing from the output.
func (l *loader) rejectBroken(entry foundFile, source text, err error) {
	isTemplate := strings.Contains(source.content, "{{")
	looksLikeResource := strings.Contains(source.content, "apiVersion") && strings.Contains(source.content, "kind")
	skippable := path.Base(entry.path) != Kptfile && (isTemplate || !looksLikeResource)
	if !skippable || !l.options.SkipNonKRM {
		l.reject(entry, err, skippable)
		return
	}
	l.skipped++
	l.options.Warn(fmt.Sprintf("%s was skipped: %v", l.tree.Show(entry.path), err))
}

func (l *loader) reject(entry foundFile, problem error, skippable bool) {
	l.problems = append(l.problems, InFile(l.tree.Show(entry.path), problem))
	if skippable {
		l.skippable++
	}
}

// finish warns of the skipped files, and returns one error for all the rejected ones.
func (l *loader) finish() error {
	if l.skipped > 0 {
		l.options.Warn(fmt.Sprintf("skipped %d file(s) with no KRM resources", l.skipped))
	}
	if len(l.autoIgnored) > 0 {
		l.options.Warn(fmt.Sprintf("skipped %d file(s) with no KRM resources, as %s asks: %s",
			len(l.autoIgnored), autoIgnoreKey, strings.Join(l.autoIgnored, ", ")))
	}
	switch {
	case len(l.problems) == 0:
		return nil
	case len(l.problems) == 1 && l.skippable == 1:
		return problem.Errorf(problem.NonKRMFile, "%w; if the file holds no KRM resources, list it in .krmignore", l.problems[0])
	case len(l.problems) == 1:
		return l.problems[0]
	}
	list := unreadableFiles(l.problems)
	if l.skippable > 0 {
		return problem.Errorf(problem.NonKRMFile, "%w\nIf a file holds no KRM resources, list it in .krmignore", list)
	}
	return list
}

// unreadableFiles lists the problems of several files.
type unreadableFiles []error

func (u unreadableFiles) Unwrap() []error { return u }

func (u unreadableFiles) Error() string {
	var list strings.Builder
	fmt.Fprintf(&list, "%d files cannot be read as resources:", len(u))
	for _, problem := range u {
		fmt.Fprintf(&list, "\n  %v", problem)
	}
	return list.String()
}
