// Package expansion keeps text from the kubelet's expansion of $(VAR), which
// applies to a container's command, args and variables.
package expansion

import "strings"

// Escape doubles every $, which the kubelet undoes.
func Escape(text string) string { return strings.ReplaceAll(text, "$", "$$") }

// EscapeAll escapes each word.
func EscapeAll(words []string) []string {
	escaped := make([]string, len(words))
	for i, word := range words {
		escaped[i] = Escape(word)
	}
	return escaped
}

// Unescape returns a word as the process gets it, if it refers to no variable.
func Unescape(text string) string { return strings.ReplaceAll(text, "$$", "$") }

// HasReference reports whether a word may refer to a variable.
func HasReference(text string) bool {
	return strings.Contains(strings.ReplaceAll(text, "$$", ""), "$(")
}
