// Package linediff prints the difference between two texts in the unified format.
//
// Like git diff, it marks as few lines as it can. Manifests repeat many of their lines, so an algorithm that anchors on
// unique lines would show the unchanged ones between two changes as removed and added. For texts that differ in
// thousands of repeated lines it settles for a diff that is short, but perhaps not the shortest.
package linediff

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
)

// contextLines is the number of unchanged lines that are shown on each side of a change.
const contextLines = 3

// A change replaces the lines from one point of both texts up to another.
type change struct{ start, end match }

// Unified returns the diff of two files, or nil if they are equal.
func Unified(oldName string, oldText []byte, newName string, newText []byte) []byte {
	if bytes.Equal(oldText, newText) {
		return nil
	}
	before := slices.Collect(strings.Lines(string(oldText)))
	after := slices.Collect(strings.Lines(string(newText)))
	var out bytes.Buffer
	fmt.Fprintf(&out, "diff %s %s\n--- %[1]s\n+++ %[2]s\n", oldName, newName)
	changes := findChanges(before, after)
	for len(changes) > 0 {
		// Changes whose context lines touch share a hunk.
		count := 1
		for count < len(changes) && changes[count].start.before-changes[count-1].end.before <= 2*contextLines {
			count++
		}
		writeHunk(&out, before, after, changes[:count])
		changes = changes[count:]
	}
	return out.Bytes()
}

// findChanges returns the gaps between the lines that stay.
func findChanges(before, after []string) []change {
	var changes []change
	var next match
	for _, m := range append(matchLines(before, after), match{before: len(before), after: len(after)}) {
		if m != next {
			changes = append(changes, change{start: next, end: m})
		}
		next = match{before: m.before + 1, after: m.after + 1}
	}
	return changes
}

func writeHunk(out *bytes.Buffer, before, after []string, changes []change) {
	start := changes[0].start
	end := changes[len(changes)-1].end
	above := min(contextLines, start.before)
	below := min(contextLines, len(before)-end.before)
	fmt.Fprintf(out, "@@ -%s +%s @@\n",
		lineRange(start.before-above, end.before+below), lineRange(start.after-above, end.after+below))
	written := start.before - above
	for _, c := range changes {
		writeLines(out, ' ', before[written:c.start.before])
		writeLines(out, '-', before[c.start.before:c.end.before])
		writeLines(out, '+', after[c.start.after:c.end.after])
		written = c.end.before
	}
	writeLines(out, ' ', before[written:written+below])
}

// lineRange formats the lines from one index up to another. An empty range names the line before it.
func lineRange(from, to int) string { return fmt.Sprintf("%d,%d", min(from+1, to), to-from) }

func writeLines(out *bytes.Buffer, mark byte, lines []string) {
	for _, line := range lines {
		out.WriteByte(mark)
		out.WriteString(line)
		if !strings.HasSuffix(line, "\n") {
			out.WriteString("\n\\ No newline at end of file\n")
		}
	}
}
