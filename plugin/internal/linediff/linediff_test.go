package linediff_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/linediff"
)

func unified(before, after string) string {
	return string(linediff.Unified("a", []byte(before), "b", []byte(after)))
}

// lines returns a text with one line for each letter.
func lines(letters string) string { return strings.Join(strings.Split(letters, ""), "\n") + "\n" }

func TestUnified(t *testing.T) {
	const header = "diff a b\n--- a\n+++ b\n"
	for name, test := range map[string]struct{ before, after, want string }{
		"equal":          {"a\n", "a\n", ""},
		"a new file":     {"", "a\n", header + "@@ -0,0 +1,1 @@\n+a\n"},
		"a deleted file": {"a\n", "", header + "@@ -1,1 +0,0 @@\n-a\n"},
		"a last line end": {
			"a\nb", "a\nb\n", header + "@@ -1,2 +1,2 @@\n a\n-b\n\\ No newline at end of file\n+b\n",
		},
		"repeated lines between changes": {
			lines("1xy2xy"), lines("3xy4xy"), header + "@@ -1,6 +1,6 @@\n-1\n+3\n x\n y\n-2\n+4\n x\n y\n",
		},
		"six lines apart": {
			lines("1abcdef2"), lines("abcdef"), header + "@@ -1,8 +1,6 @@\n-1\n a\n b\n c\n d\n e\n f\n-2\n",
		},
		"seven lines apart": {
			lines("1abcdefg2"), lines("abcdefg"), header + "@@ -1,4 +1,3 @@\n-1\n a\n b\n c\n@@ -6,4 +5,3 @@\n e\n f\n g\n-2\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(test.want, unified(test.before, test.after)); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

// apply patches a text as strictly as git apply does, and counts the marked lines.
func apply(t *testing.T, before []string, patch string) (after []string, marked int) {
	t.Helper()
	used := 0
	oldEnd := 0
	newEnd := 0
	checkHunk := func() {
		if used != oldEnd || len(after) != newEnd {
			t.Fatalf("a hunk's header has the wrong numbers:\n%s", patch)
		}
	}
	for line := range strings.Lines(strings.TrimPrefix(patch, "diff a b\n--- a\n+++ b\n")) {
		if line[0] == '@' {
			checkHunk()
			var oldStart, oldCount, newStart, newCount int
			if _, err := fmt.Sscanf(line, "@@ -%d,%d +%d,%d @@", &oldStart, &oldCount, &newStart, &newCount); err != nil {
				t.Fatal(err)
			}
			after = append(after, before[used:max(oldStart-1, 0)]...)
			used = max(oldStart-1, 0)
			oldEnd = used + oldCount
			newEnd = max(newStart-1, 0) + newCount
			continue
		}
		if line[0] != '+' {
			if before[used] != line[1:] {
				t.Fatalf("line %d does not match:\n%s", used+1, patch)
			}
			used++
		}
		if line[0] != '-' {
			after = append(after, line[1:])
		}
		if line[0] != ' ' {
			marked++
		}
	}
	checkHunk()
	return append(after, before[used:]...), marked
}

// fewestEdits is the textbook's quadratic algorithm.
func fewestEdits(a, b []string) int {
	common := make([]int, len(b)+1)
	for _, line := range a {
		previous := slices.Clone(common)
		for j := range b {
			common[j+1] = max(common[j], previous[j+1])
			if line == b[j] {
				common[j+1] = previous[j] + 1
			}
		}
	}
	return len(a) + len(b) - 2*common[len(b)]
}

func randomLines(random *rand.Rand, count, kinds int) []string {
	text := make([]string, count)
	for i := range text {
		text[i] = fmt.Sprintln(random.IntN(kinds))
	}
	return text
}

// check returns the number of marked lines, after checking that the diff turns one text into the other.
func check(t *testing.T, before, after []string) int {
	t.Helper()
	patched, marked := apply(t, before, unified(strings.Join(before, ""), strings.Join(after, "")))
	if !slices.Equal(patched, after) {
		t.Fatalf("the diff turns %q into %q, want %q", before, patched, after)
	}
	return marked
}

func TestGeneratedDiffsApplyAndAreShortest(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		before := randomLines(random, random.IntN(40), 1+random.IntN(8))
		after := randomLines(random, random.IntN(40), 1+random.IntN(8))
		if seed%2 == 0 {
			after = slices.DeleteFunc(slices.Clone(before), func(string) bool { return random.IntN(12) == 0 })
			after = slices.Insert(after, random.IntN(len(after)+1), randomLines(random, random.IntN(3), 9)...)
		}
		if got, want := check(t, before, after), fewestEdits(before, after); got != want {
			t.Fatalf("seed %d: %d lines are marked, want %d", seed, got, want)
		}
	}
}

func TestThousandsOfChangesMarkOnlyTheirOwnLines(t *testing.T) {
	const resources = 3000
	before := slices.Repeat([]string{"kind: A\n", "color: red\n", "size: 1\n", "---\n"}, resources)
	after := slices.Repeat([]string{"kind: A\n", "color: blue\n", "size: 1\n", "---\n"}, resources)
	// Both colors are in both texts, so the search cannot leave them out, and passes its bound.
	before = append(before, "color: blue\n", "color: red\n")
	after = append(after, "color: blue\n", "color: red\n")
	if got := check(t, before, after); got != 2*resources {
		t.Errorf("%d lines are marked, want %d", got, 2*resources)
	}
}
