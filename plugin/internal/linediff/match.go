package linediff

import "slices"

// maxEdits bounds one search for the shortest edit script, whose time and memory grow with its square.
const maxEdits = 2048

// A match is a line that both texts keep, by its index in each.
type match struct{ before, after int }

// matchLines returns the lines that stay, in order.
func matchLines(before, after []string) []match {
	// A line that only one text has cannot stay. Leaving those out makes most searches trivial.
	a, aIndexes := shared(before, after)
	b, bIndexes := shared(after, before)
	var matches []match
	x := 0
	y := 0
	for x < len(a) && y < len(b) {
		found, end := search(a[x:], b[y:])
		for _, m := range found {
			matches = append(matches, match{before: aIndexes[x+m.before], after: bIndexes[y+m.after]})
		}
		x += end.before
		y += end.after
	}
	return matches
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

// A frontier holds, for one number of edits, how far a path with that many can get. Its entry i is for the paths with
// i deletions, and is the number of lines of the first text that the best one has passed, or -1 if there is no such path.
type frontier []int

// point returns where in both texts the best path with so many deletions ends.
func (f frontier) point(deletions int) match {
	insertions := len(f) - 1 - deletions
	return match{before: f[deletions], after: f[deletions] - deletions + insertions}
}

// step returns the furthest point that one more edit reaches with so many deletions in all, and the entry that it comes
// from. That entry is -1 if every such edit would pass the end of a text.
func (f frontier) step(deletions int, end match) (point match, from int) {
	from = -1
	if deletions < len(f) && f[deletions] >= 0 && f.point(deletions).after < end.after {
		from = deletions
		point = f.point(from)
		point.after++
	}
	if i := deletions - 1; i >= 0 && f[i] >= 0 && f[i] < end.before && (from < 0 || f[i] >= point.before) {
		from = i
		point = f.point(from)
		point.before++
	}
	return point, from
}

// search is Myers's greedy algorithm for a longest common subsequence. It returns the matches up to the point that it
// has reached. That is the end of both texts, or after maxEdits edits, the furthest point of any path.
func search(a, b []string) (matches []match, reached match) {
	end := match{before: len(a), after: len(b)}
	slide := func(from match) int {
		for from.before < end.before && from.after < end.after && a[from.before] == b[from.after] {
			from.before++
			from.after++
		}
		return from.before
	}
	history := []frontier{{slide(match{})}}
	best := 0
	for history[len(history)-1].point(best) != end && len(history) <= maxEdits {
		last := history[len(history)-1]
		next := make(frontier, len(last)+1)
		furthest := -1
		for deletions := range next {
			next[deletions] = -1
			start, from := last.step(deletions, end)
			if from < 0 {
				continue
			}
			next[deletions] = slide(start)
			if point := next.point(deletions); point.before+point.after > furthest {
				furthest = point.before + point.after
				best = deletions
			}
		}
		history = append(history, next)
	}
	return traceBack(history, best, end), history[len(history)-1].point(best)
}

// traceBack returns the matches along the path that ends at an entry of the last frontier.
func traceBack(history []frontier, deletions int, end match) []match {
	var matches []match
	for edits, f := range slices.Backward(history) {
		point := f.point(deletions)
		var start match
		if edits > 0 {
			start, deletions = history[edits-1].step(deletions, end)
		}
		for point != start {
			point.before--
			point.after--
			matches = append(matches, point)
		}
	}
	slices.Reverse(matches)
	return matches
}
