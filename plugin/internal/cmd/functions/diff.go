package functions

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/atomicwrite"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/linediff"
)

// printDiff prints one file's change as a unified diff, with name as the file's path.
func printDiff(out io.Writer, name string, change atomicwrite.Change) error {
	oldName, before := diffSide("a/"+name, change.Before)
	newName, after := diffSide("b/"+name, change.After)
	return cli.PrintDiff(out, string(linediff.Unified(oldName, before, newName, after)))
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
