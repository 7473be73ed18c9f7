package yamlnode

import (
	"fmt"
	"slices"
	"sort"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// An Error is a mistake at a line of a document. Its Problem repeats the document's text only as a quoted string or as
// an *alias, so that a caller can remove what may be a secret.
type Error struct {
	Line    int
	Problem string
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Problem) }

// Errorf returns an Error at a node's line.
func Errorf(at *yaml.Node, format string, args ...any) error {
	return &Error{Line: at.Line, Problem: fmt.Sprintf(format, args...)}
}

// maxSearched is the longest text in which syntaxError searches for the line, since that parses it many times.
const maxSearched = 4 << 20

var libraryError = lazyPattern(`(?s)yaml: (?:line (\d+): )?(.*)`)

// syntaxError turns the library's error into an Error at the right line. The library names the line where the enclosing
// block began, or the one before it, or none. So syntaxError searches from there for the shortest prefix of the text
// that fails with the same error.
func syntaxError(err error, text string, firstLine int) error {
	parts := libraryError().FindStringSubmatch(err.Error())
	if parts == nil {
		return &Error{Line: firstLine, Problem: err.Error()}
	}
	line, _ := strconv.Atoi(parts[1])
	line = max(line, 1)
	problem := parts[2]
	if len(text) <= maxSearched {
		lines := slices.Collect(strings.Lines(text))
		line += sort.Search(len(lines)-line, func(more int) bool {
			_, again := decodeAll(strings.Join(lines[:line+more], ""))
			return again != nil && again.Error() == err.Error()
		})
		if line <= len(lines) {
			problem += hint(lines, line)
		}
	}
	if strings.Contains(problem, "max depth") {
		problem = tooDeep
	}
	// Replace the library's message, which quotes the alias. That may be a password that begins with *.
	if strings.HasPrefix(problem, "unknown anchor") {
		problem = "an alias refers to no anchor; put a value that begins with * in quotes"
	}
	return &Error{Line: firstLine + line - 1, Problem: "invalid YAML: " + problem}
}

// hint explains a syntax error whose cause an editor does not show, or that comes from pasting. It may return "".
func hint(lines []string, line int) string {
	own := strings.TrimLeft(lines[line-1], " ")
	previous := lines[max(line-2, 0)]
	switch {
	case strings.Contains(own, "\x00"):
		return " (it may be UTF-32, or UTF-16 with no BOM; save it as UTF-8)"
	case strings.HasPrefix(own, "\t"):
		return " (YAML is indented with spaces, not tabs)"
	case strings.HasPrefix(own, "```"):
		return " (remove the Markdown fence)"
	case strings.Contains(own+previous, "\u00a0"):
		return " (this line or the one before has a no-break space; type a plain one)"
	}
	return ""
}
