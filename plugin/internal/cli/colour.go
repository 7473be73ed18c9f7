package cli

import (
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/plaintext"
)

// A colour is the parameter of an ANSI escape sequence.
type colour string

const (
	bold   colour = "1"
	red    colour = "31"
	green  colour = "32"
	yellow colour = "33"
	cyan   colour = "36"
)

func (c colour) paint(text string) string { return "\x1b[" + string(c) + "m" + text + "\x1b[0m" }

func supportsColour(out io.Writer) bool { return terminalWidth(out) > 0 && os.Getenv("NO_COLOR") == "" }

var (
	verdictColours = map[string]colour{
		"[PASS]":    green,
		"[FAIL]":    red,
		"[SKIPPED]": yellow,
		"[CHANGED]": yellow,
		"error:":    red,
		"Warning:":  yellow,
	}
	// leadingVerdict matches only fnrunner's own lines, because a function's lines are indented.
	leadingVerdict = regexp.MustCompile(`(?m)^(\[[A-Z]+\]|\w+:)`)
)

func colourVerdicts(text string) string {
	return leadingVerdict.ReplaceAllStringFunc(text, func(word string) string {
		if c, ok := verdictColours[word]; ok {
			return c.paint(word)
		}
		return word
	})
}

// colourDiff colours the diff of one file, as git does.
func colourDiff(text string) string {
	const headerLines = 3
	lineColours := map[byte]colour{'+': green, '-': red, '@': cyan}
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		switch {
		case line == "":
		case i < headerLines:
			lines[i] = bold.paint(line)
		case lineColours[line[0]] != "":
			lines[i] = lineColours[line[0]].paint(line)
		}
	}
	return strings.Join(lines, "\n")
}

// PrintDiff prints the diff of one file. On a terminal it escapes control characters.
// Anywhere else it prints the exact bytes, so that git apply can use them.
func PrintDiff(out io.Writer, text string) error {
	if terminalWidth(out) > 0 {
		text = plaintext.Escape(text)
	}
	if supportsColour(out) {
		text = colourDiff(text)
	}
	_, err := io.WriteString(out, text)
	return err
}
