package krm

import (
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/yamlnode"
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

func (t *Tree) load(ctx context.Context, found []foundFile, options ReadOptions) error {
	texts := make([]text, len(found))
	undecodable := make([]error, len(found))
	nodes := 0
	for i, entry := range found {
		raw, err := readFile(t.Abs(entry.path), entry.info.Size())
		if err != nil {
			return err
		}
		texts[i], undecodable[i] = decodeText(raw)
		nodes += texts[i].countNodes()
		if nodes > maxNodes {
			return fmt.Errorf("%s: %w", t.Show(entry.path), errTooManyNodes)
		}
		if undecodable[i] != nil {
			texts[i].content = raw
		}
	}
	l := loader{tree: t, options: options}
	for i, entry := range found {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		if undecodable[i] != nil {
			l.rejectBroken(entry, texts[i], undecodable[i])
		} else {
			l.add(entry, texts[i])
		}
	}
	return l.finish()
}

// readFile is os.ReadFile without the copy that turns its bytes into a string.
func readFile(name string, size int64) (string, error) {
	in, err := os.Open(name)
	if err != nil {
		return "", err
	}
	defer in.Close()
	var content strings.Builder
	content.Grow(int(size))
	_, err = io.CopyBuffer(&content, io.LimitReader(in, maxBytes+1), make([]byte, min(size+1, 32<<10)))
	if content.Len() > maxBytes {
		return "", fmt.Errorf("%s: %w", name, tooManyBytes(maxBytes))
	}
	return content.String(), err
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
	l.problems = append(l.problems, fmt.Errorf("%s: %w", l.tree.Show(entry.path), problem))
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
	var list strings.Builder
	for _, problem := range l.problems {
		fmt.Fprintf(&list, "\n  %v", problem)
	}
	if l.skippable > 0 {
		fmt.Fprintf(&list, "\nIf a file holds no KRM resources, %s", remedy)
	}
	return fmt.Errorf("%d files cannot be read as resources:%s", len(l.problems), &list)
}
