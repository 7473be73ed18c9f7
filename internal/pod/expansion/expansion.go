// Package expansion protects text from the kubelet, which replaces $(VAR) with a variable's value
// in a container's command, args and env.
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
