// Package linediff prints the difference between two texts in the unified format.
//
// Like git diff, it marks as few lines as it can. Manifests repeat many of their lines, so an algorithm that anchors on
// unique lines or on the longest match, as difflib does, would show unchanged ones as removed and added. For texts that
// differ in thousands of repeated lines it settles for a diff that is short, but perhaps not the shortest.
package linediff

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
)

const (
	// contextLines is the number of unchanged lines that are shown on each side of a change.
	contextLines = 3
	// maxEdits bounds one search for the shortest edit script, whose time grows with its square.
	maxEdits = 2048
)

// A point is the index of a line in each text.
type point struct{ before, after int }

// A change replaces the lines from one point up to another.
type change struct{ start, end point }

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
	// A line that only one text has cannot stay. Leaving those out makes most searches trivial.
	a, aIndexes := shared(before, after)
	b, bIndexes := shared(after, before)
	var best path
	for best.end.before < len(a) && best.end.after < len(b) {
		best = search(a, b, best)
	}
	// Walk backwards, as the path is linked.
	var changes []change
	end := point{before: len(before), after: len(after)}
	addChangeFrom := func(start point) {
		if start != end {
			changes = append(changes, change{start: start, end: end})
		}
	}
	for line := best.lastKept; line != nil; line = line.previous {
		kept := point{before: aIndexes[line.before], after: bIndexes[line.after]}
		addChangeFrom(point{before: kept.before + 1, after: kept.after + 1})
		end = kept
	}
	addChangeFrom(point{})
	slices.Reverse(changes)
	return changes
}

// shared returns those of the lines that others has too, and their indexes.
func shared(lines, others []string) (kept []string, indexes []int) {
	isInOthers := make(map[string]bool, len(others))
	for _, line := range others {
		isInOthers[line] = true
	}
	for i, line := range lines {
		if isInOthers[line] {
			kept = append(kept, line)
			indexes = append(indexes, i)
		}
	}
	return kept, indexes
}

// A path is a way through both texts up to a point. Each of its steps deletes, inserts or keeps a line.
type path struct {
	end      point
	lastKept *keptLine
}

type keptLine struct {
	point
	previous *keptLine
}

// search is Myers's greedy algorithm. It extends a path to the end of both texts with as few edits as possible. If that
// takes more than maxEdits, it returns the path that has come furthest.
func search(a, b []string, best path) path {
	end := point{before: len(a), after: len(b)}
	// keepEqualLines also records the best path.
	keepEqualLines := func(p path) path {
		for p.end.before < len(a) && p.end.after < len(b) && a[p.end.before] == b[p.end.after] {
			p.lastKept = &keptLine{point: p.end, previous: p.lastKept}
			p.end.before++
			p.end.after++
		}
		if p.end.before <= len(a) && p.end.after <= len(b) && p.end.before+p.end.after > best.end.before+best.end.after {
			best = p
		}
		return p
	}
	// paths[i] is the furthest path with i deletions, among those with the same number of edits.
	paths := []path{keepEqualLines(best)}
	for edits := 1; edits <= maxEdits && best.end != end; edits++ {
		paths = append(paths, path{})
		for i := edits; i >= 0; i-- {
			if i == edits || (i > 0 && paths[i-1].end.before >= paths[i].end.before) {
				paths[i] = paths[i-1]
				paths[i].end.before++
			} else {
				paths[i].end.after++
			}
			paths[i] = keepEqualLines(paths[i])
		}
	}
	return best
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
