// Package plaintext makes untrusted text safe to print. A function's messages and a package's file names
// could otherwise move a terminal's cursor, send commands to a CI system, or break a command that a user pastes.
package plaintext

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

var (
	// GitHub Actions obeys a line that begins with "::", after any white space.
	workflowCommand = regexp.MustCompile(`(?m)^([\t\p{Z}]*):(:)`)
	// GitHub Actions, Azure Pipelines and TeamCity obey ##[, ##vso[ and ##teamcity[ anywhere in a line.
	loggingCommand = regexp.MustCompile(`#(#\w*\[)`)
)

// Escape spells out control characters, and breaks up CI systems' commands with a space. It keeps line breaks and tabs.
func Escape(text string) string {
	var escaped strings.Builder
	for i := 0; i < len(text); {
		char, size := utf8.DecodeRuneInString(text[i:])
		switch {
		case char == utf8.RuneError && size == 1:
			fmt.Fprintf(&escaped, `\x%02x`, text[i])
		case char == '\n' || char == '\t' || strings.HasPrefix(text[i:], "\r\n"):
			escaped.WriteRune(char)
		case unicode.In(char, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control):
			escaped.WriteString(strings.Trim(fmt.Sprintf("%+q", char), "'"))
		default:
			escaped.WriteString(text[i : i+size])
		}
		i += size
	}
	text = escaped.String()
	if strings.Contains(text, "::") {
		text = workflowCommand.ReplaceAllString(text, "$1: $2")
	}
	if strings.Contains(text, "##") {
		text = loggingCommand.ReplaceAllString(text, "# $1")
	}
	return text
}

// ShellWord quotes a word for a POSIX shell, if it needs that. It is for commands that the user is told to run.
func ShellWord(word string) string {
	needsQuotes := func(c rune) bool {
		return !unicode.IsLetter(c) && !unicode.IsDigit(c) && !strings.ContainsRune("_-./:@=,", c)
	}
	if word != "" && !strings.ContainsFunc(word, needsQuotes) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
