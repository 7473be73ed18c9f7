package functions

import (
	"bytes"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/rogpeppe/go-internal/diff"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/atomicwrite"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

// printDiff prints one file's change under a name.
func printDiff(out io.Writer, name string, change atomicwrite.Change) error {
	oldName, before := diffSide("a/"+name, change.Before)
	newName, after := diffSide("b/"+name, change.After)
	return cli.PrintDiff(out, string(diff.Diff(oldName, before, newName, after)))
}

// diffSide returns a file's name and text as a diff shows them. Content is nil for a file that is not there.
func diffSide(name string, content []byte) (string, []byte) {
	if content == nil {
		return "/dev/null", nil
	}
	if text, err := krm.DecodeText(content); err == nil && !utf8.Valid(content) { // UTF-16
		content = text
	}
	return quoteForGit(name), content
}

// quoteForGit uses C's notation for a name that could not stand in a line as it is.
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

// fromWorkingDir returns a path that has its links resolved as one from the working directory, if it can.
func fromWorkingDir(path string) string {
	rel, err := filepath.Rel(cli.RealPath("."), path)
	if err != nil {
		return path
	}
	return rel
}

// firstChangedLine is in the file as it is on the disk, and is 0 for a new file.
func firstChangedLine(change atomicwrite.Change) int {
	_, before := diffSide("", change.Before)
	_, after := diffSide("", change.After)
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
