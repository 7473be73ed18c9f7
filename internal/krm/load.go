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
)

// A loader reads a tree's files, and collects what is wrong with all of them.
type loader struct {
	tree    *Tree
	options ReadOptions
	parser  yamlnode.Parser

	problems []error
	// skippable counts the problems that SkipNonKRM would lift.
	skippable int
	skipped   int
}

// A source is a file's content. If it could not be decoded, problem says why, and the text is its bytes.
type source struct {
	text    text
	problem error
}

func (w *walker) readFiles() ([]source, error) {
	sources := make([]source, len(w.files))
	nodes := 0
	for i, found := range w.files {
		raw, err := readFile(w.dir.Abs(found.path), found.info.Size())
		if err != nil {
			return nil, InFile(w.dir.Show(found.path), err)
		}
		sources[i].text, sources[i].problem = decodeText(raw)
		nodes += sources[i].text.countNodes()
		if nodes > maxNodes {
			return nil, InFile(w.dir.Show(found.path), errTooManyNodes)
		}
		if sources[i].problem != nil {
			sources[i].text.content = raw
		}
	}
	return sources, nil
}

// readFile is os.ReadFile without the copy that turns its bytes into a string. It reads no more than the size
// that was counted against the limit, which a file of /proc understates.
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

// load parses the files that were read. The user gave the name.
func (w *walker) load(ctx context.Context, name string, sources []source, options ReadOptions) (*Tree, error) {
	for _, warning := range w.warnings {
		options.Warn(warning)
	}
	if options.ByPackage && !slices.Contains(w.packages, "") {
		return nil, fmt.Errorf("no Kptfile found at %q; create one with `kpt pkg init`, "+
			"use `render --recursive` for the packages below it, or use eval", name)
	}
	l := loader{tree: &Tree{Dir: w.dir, Packages: w.packages, Size: w.size, files: map[string]*file{}}, options: options}
	for i, found := range w.files {
		if err := context.Cause(ctx); err != nil {
			return nil, err
		}
		if sources[i].problem != nil {
			l.rejectBroken(found, sources[i].text, sources[i].problem)
		} else {
			l.add(found, sources[i].text)
		}
	}
	if err := l.finish(); err != nil {
		return nil, err
	}
	return l.tree, nil
}

func (l *loader) add(entry foundFile, source text) {
	f, err := parseFile(source, &l.parser)
	if err != nil {
		l.rejectBroken(entry, source, err)
		return
	}
	problems := f.readResources(entry.pkg, strings.TrimPrefix(entry.path[len(entry.pkg):], "/"))
	isKptfile := path.Base(entry.path) == Kptfile
	switch {
	case len(problems) == 0:
	case isKptfile || !l.options.SkipNonKRM:
		l.reject(entry, problems[0], !isKptfile)
		return
	case len(f.resources) == 0:
		l.skipped++
		return
	default:
		// Among resources, it may well be one with a typing mistake.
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
	l.tree.Resources = append(l.tree.Resources, f.resources...)
}

// rejectBroken deals with a file that does not parse. A manifest with a mistake is
// never skipped, since it would then pass every validator and be missing from the output.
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

func (l *loader) finish() error {
	if l.skipped > 0 {
		l.options.Warn(fmt.Sprintf("skipped %d file(s) with no KRM resources", l.skipped))
	}
	const remedy = "list it in .krmignore, or pass --skip-non-krm"
	switch {
	case len(l.problems) == 0:
		return nil
	case len(l.problems) == 1 && l.skippable == 1:
		return fmt.Errorf("%w; if the file holds no KRM resources, %s", l.problems[0], remedy)
	case len(l.problems) == 1:
		return l.problems[0]
	}
	list := unreadableFiles(l.problems)
	if l.skippable > 0 {
		return fmt.Errorf("%w\nIf a file holds no KRM resources, %s", list, remedy)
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
