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
	// hasSkippable is set if SkipNonKRM would excuse one of the problems, and skipped counts the files that it did excuse.
	hasSkippable bool
	skipped      int

	// autoIgnores says, for each directory with a Kptfile, whether that has autoIgnoreKey.
	autoIgnores map[string]bool
	autoIgnored []string
}

// readFiles reads the files that the walk found, and checks the limit on values before any is parsed.
func (w *walker) readFiles() error {
	budget := nodeBudget{limit: maxNodes}
	for i := range w.files {
		found := &w.files[i]
		raw, err := readFile(w.dir.Abs(found.path), found.info.Size())
		if err != nil {
			return InFile(found.shown, err)
		}
		found.text, found.decodeErr = decodeText(raw)
		if !budget.add(found.text) {
			return InFile(found.shown, errTooManyNodes)
		}
	}
	return nil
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
func (w *walker) load(ctx context.Context, name string, options ReadOptions) (*Tree, error) {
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
		parsed[i] = found.parse(&l.parser)
		if f := parsed[i].file; f != nil && path.Base(found.path) == Kptfile {
			l.autoIgnores[path.Dir(found.path)] = slices.ContainsFunc(f.resources, func(r *Resource) bool {
				return strings.EqualFold(yamlnode.Text(annotationsOf(r.Node), autoIgnoreKey), "true")
			})
		}
	}
	for _, p := range parsed {
		l.judge(p)
	}
	if err := l.finish(); err != nil {
		return nil, err
	}
	return l.tree, nil
}

// A parsedFile has an error for each of its documents that is no resource. If it does not parse, file is nil, and the
// one error says why. A hidden file has neither.
type parsedFile struct {
	foundFile
	file     *file
	problems []error
}

func (found foundFile) parse(parser *yamlnode.Parser) parsedFile {
	if found.hidden {
		return parsedFile{foundFile: found}
	}
	if found.decodeErr != nil {
		return parsedFile{foundFile: found, problems: []error{found.decodeErr}}
	}
	f, err := parseFile(found.text, parser)
	if err != nil {
		return parsedFile{foundFile: found, problems: []error{err}}
	}
	return parsedFile{foundFile: found, file: f, problems: f.readResources(found.pkg, found.pathInPackage())}
}

// isSkippable reports whether SkipNonKRM excuses the file's problems. It never excuses a file that looks like a manifest
// with a syntax error, since that would then pass every validator and be missing from the output.
func (p parsedFile) isSkippable() bool {
	isTemplate := strings.Contains(p.text.content, "{{")
	looksLikeResource := strings.Contains(p.text.content, "apiVersion") && strings.Contains(p.text.content, "kind")
	return path.Base(p.path) != Kptfile && (p.file != nil || isTemplate || !looksLikeResource)
}

// isAutoIgnored reports whether the nearest Kptfile at or above a file has autoIgnoreKey. Subpackages do not inherit it.
func (l *loader) isAutoIgnored(name string) bool {
	dir := path.Dir(name)
	if ignores, isPackage := l.autoIgnores[dir]; isPackage || dir == "." {
		return ignores
	}
	return l.isAutoIgnored(dir)
}

// judge puts a file into the tree, rejects it, or skips it. A skipped file is hidden from the package's pipeline.
func (l *loader) judge(p parsedFile) {
	if !p.hidden && len(p.problems) == 0 {
		l.add(p)
		return
	}
	isAutoIgnored := p.file != nil && p.isSkippable() && l.isAutoIgnored(p.path)
	switch {
	case p.hidden:
	case isAutoIgnored && len(p.file.resources) == 0:
		l.autoIgnored = append(l.autoIgnored, p.shown)
	case isAutoIgnored: // As in kpt, the whole file is skipped.
		l.options.Warn(fmt.Sprintf("%s was skipped whole, with its %d resource(s), as %s asks: %v",
			p.shown, len(p.file.resources), autoIgnoreKey, p.problems[0]))
	case !p.isSkippable() || !l.options.SkipNonKRM:
		l.problems = append(l.problems, InFile(p.shown, p.problems[0]))
		l.hasSkippable = l.hasSkippable || p.isSkippable()
		return
	case p.file == nil:
		l.skipped++
		l.options.Warn(fmt.Sprintf("%s was skipped: %v", p.shown, p.problems[0]))
	case len(p.file.resources) == 0:
		l.skipped++
	default:
		l.add(p)
		return
	}
	if !l.tree.ReadsHidden {
		return
	}
	hidden, err := p.deployable(&l.parser)
	l.tree.Hidden = append(l.tree.Hidden, hidden...)
	if err != nil {
		err = fmt.Errorf("%w; the policy must read this file, although no package's pipeline gets it", err)
		l.problems = append(l.problems, InFile(p.shown, err))
	}
}

// add puts a file's resources into the tree.
func (l *loader) add(p parsedFile) {
	// Warn of each skipped document: in a file of resources, it may be a resource with a typing mistake.
	for _, problem := range p.problems {
		l.options.Warn(fmt.Sprintf("a document of %s was skipped: %v", p.shown, problem))
	}
	f := p.file
	f.shown = p.shown
	f.mode = p.info.Mode()
	f.isLink = p.isLink
	l.tree.files[p.path] = f
	for _, r := range f.resources {
		r.Withheld = p.ignored
		r.Ignored = p.ignored
	}
	l.tree.Resources = append(l.tree.Resources, f.resources...)
	for _, doc := range f.docs {
		if doc.nonKRM && l.tree.ReadsHidden {
			l.tree.Hidden = append(l.tree.Hidden, p.deployableIn(doc)...)
		}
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
	case len(l.problems) == 1 && l.hasSkippable:
		return problem.Errorf(problem.NonKRMFile, "%w; if the file holds no KRM resources, list it in .krmignore", l.problems[0])
	case len(l.problems) == 1:
		return l.problems[0]
	}
	var lines []error
	for _, err := range l.problems {
		lines = append(lines, fmt.Errorf("  %w", err))
	}
	list := fmt.Errorf("%d files cannot be read as resources:\n%w", len(lines), errors.Join(lines...))
	if l.hasSkippable {
		return problem.Errorf(problem.NonKRMFile, "%w\nIf a file holds no KRM resources, list it in .krmignore", list)
	}
	return list
}
