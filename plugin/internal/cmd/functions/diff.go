package functions

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/atomicwrite"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/linediff"
)

// diffFiles prints the changes of a directory's files.
func (o *outcome) diffFiles(dir atomicwrite.Dir, changes []atomicwrite.Change) error {
	for _, change := range changes {
		file := dir.Abs(change.Path)
		if o.diffPaths == fromCwd {
			change.Path = filepath.ToSlash(fromWorkingDir(file))
		}
		if err := o.diffFile(file, change); err != nil {
			return err
		}
	}
	return nil
}

// diffStream prints how the resources from stdin would change.
func (o *outcome) diffStream(before, after []*krm.Resource) error {
	old, oldErr := krm.Unwrap(before)
	next, err := krm.Unwrap(after)
	if err := errors.Join(oldErr, err); err != nil || bytes.Equal(old, next) {
		return err
	}
	return o.diffFile(stdinName, atomicwrite.Change{Path: stdinName, Before: old, After: next})
}

// diffFile prints a change as a unified diff, and records it as drift of the file.
func (o *outcome) diffFile(file string, change atomicwrite.Change) error {
	oldName, before := diffSide("a/"+change.Path, change.Before)
	newName, after := diffSide("b/"+change.Path, change.After)
	o.changedFiles++
	if o.sarif != "" {
		o.findings = append(o.findings, driftFinding(change, krm.Location{Path: file, Line: firstChangedLine(before, after)}))
	}
	return cli.PrintDiff(o.env.Out, string(linediff.Unified(oldName, before, newName, after)))
}

// diffSide returns the name and text for one side of a diff. A nil content means that the file does not exist.
func diffSide(name string, content []byte) (string, []byte) {
	if content == nil {
		return "/dev/null", nil
	}
	if text, err := krm.DecodeText(content); err == nil && !utf8.Valid(content) { // The file is UTF-16.
		content = text
	}
	return quoteForGit(name), content
}

// quoteForGit quotes a file name as git does, if it has quotes, backslashes or control characters.
func quoteForGit(name string) string {
	needsEscape := func(char rune) bool { return char == '"' || char == '\\' || unicode.IsControl(char) }
	if !strings.ContainsFunc(name, needsEscape) {
		return name
	}
	var quoted strings.Builder
	for _, b := range []byte(name) {
		if b >= utf8.RuneSelf || needsEscape(rune(b)) {
			fmt.Fprintf(&quoted, `\%03o`, b)
		} else {
			quoted.WriteByte(b)
		}
	}
	return `"` + quoted.String() + `"`
}

// firstChangedLine returns the number of the first line of the old file that changes, or 0 for a new file.
func firstChangedLine(before, after []byte) int {
	number := 0
	for line := range bytes.Lines(before) {
		number++
		rest, isSame := bytes.CutPrefix(after, line)
		if !isSame {
			break
		}
		after = rest
	}
	return number
}
