package pipeline_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
)

const editedHead = "apiVersion: kpt.dev/v1\nkind: Kptfile\nmetadata:\n  name: p\npipeline:\n  mutators:\n"

// A kptfileEdit is what `images --pin` or `eval --save` does to a tree.
type kptfileEdit func(*krm.Tree) ([]*krm.Resource, error)

func pinEdit(tree *krm.Tree) ([]*krm.Resource, error) {
	return pipeline.SetImages(tree, func(fn pipeline.Function) (string, error) { return fn.Image + ":v1", nil })
}

func saveEdit(tree *krm.Tree) ([]*krm.Resource, error) {
	fn := pipeline.Function{Image: "f0", ConfigMap: map[string]string{"a": "new"}}
	saved, _, err := pipeline.Save(tree.Resources, fn, false, func(other pipeline.Function) bool { return other.Image == "f0" })
	return saved, err
}

// editSteps returns the text of a Kptfile's mutators after an edit, or the edit's error.
func editSteps(t *testing.T, steps string, edit kptfileEdit) string {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("%v\n%s", err, steps)
		}
	}
	dir := t.TempDir()
	check(os.WriteFile(filepath.Join(dir, krm.Kptfile), []byte(editedHead+steps), 0o644))
	tree, err := krm.ReadTree(t.Context(), dir, krm.ReadOptions{ByPackage: true})
	check(err)
	resources, err := edit(tree)
	if err != nil {
		return err.Error()
	}
	changes, err := tree.Plan(resources, false)
	check(err)
	if len(changes) != 1 {
		t.Fatalf("got %d changes to\n%s", len(changes), steps)
	}
	return strings.TrimPrefix(string(changes[0].After), editedHead)
}

func TestCommentsOfRemovedFieldsMoveAboveTheStep(t *testing.T) {
	for name, c := range map[string]struct {
		edit        kptfileEdit
		steps, want string
	}{
		"pin": {
			edit:  pinEdit,
			steps: "  # step\n  - image: f0 # ours\n    # why\n    tag: '~1' # ticket\n    name: x\n",
			want:  "  # step\n  # why\n  # ticket\n  - image: f0:v1 # ours\n    name: x\n",
		},
		"pin with one comment on two steps": {
			edit:  pinEdit,
			steps: "  - image: f0\n    tag: v1 # same\n  - image: f1\n    tag: v1 # same\n",
			want:  "  # same\n  - image: f0:v1\n  # same\n  - image: f1:v1\n",
		},
		"pin with comments around the value": {
			edit:  pinEdit,
			steps: "  - image: f0\n    tag: # one\n      v1 # two\n  - image: f1\n    tag: >- # three\n      v1\n",
			want:  "  # one\n  # two\n  - image: f0:v1\n  # three\n  - image: f1:v1\n",
		},
		"save over strings that look like comments": {
			edit:  saveEdit,
			steps: "  - image: f0\n    configMap:\n      a: 'x #fff'\n      b: |\n        # code\n",
			want:  "  - image: f0\n    configMap:\n      a: 'new'\n",
		},
		"save": {
			edit:  saveEdit,
			steps: "  - image: f0\n    configMap:\n      a: old # stays\n      b: old # goes\n    when: 'true' # why\n",
			want:  "  # goes\n  # why\n  - image: f0\n    configMap:\n      a: new # stays\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(c.want, editSteps(t, c.steps, c.edit)); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

// generateSteps returns steps with their fields in any order, and numbered comments around any line.
func generateSteps(random *rand.Rand) string {
	var lines []string
	for i := range 1 + random.IntN(3) {
		fields := [][]string{{fmt.Sprint("image: f", i)}}
		for _, optional := range [][]string{
			{"tag: '~1'"},
			{fmt.Sprint("name: n", i)},
			{"configMap:", "  a: old", "  b: old"},
			{"selectors:", "- kind: A", "  name: a"},
			{"exclude: [{kind: B}]"},
		} {
			if random.IntN(3) > 0 {
				fields = append(fields, optional)
			}
		}
		switch shape := random.IntN(6); {
		case shape == 0:
			fields = [][]string{{fmt.Sprintf("{image: f%d,", i), " tag: v2}"}}
		case shape == 1 && i == 0:
			fields = [][]string{{"image: f0"}, {"<<: &defaults", "  tag: v2", "  when: 'true'"}}
		case shape <= 2 && strings.Contains(strings.Join(lines, ""), "&defaults"):
			fields = [][]string{fields[0], {"<<: *defaults"}}
		}
		random.Shuffle(len(fields), func(a, b int) { fields[a], fields[b] = fields[b], fields[a] })
		lead := "  - "
		for _, line := range slices.Concat(fields...) {
			lines = append(lines, lead+line)
			lead = "    "
		}
	}
	var text strings.Builder
	for i, line := range lines {
		margin := line[:len(line)-len(strings.TrimLeft(line, " "))]
		if random.IntN(3) == 0 {
			fmt.Fprintf(&text, "%s# above-%d\n", margin, i)
		}
		text.WriteString(line)
		if random.IntN(3) == 0 {
			fmt.Fprintf(&text, " # beside-%d", i)
		}
		text.WriteString("\n")
		if random.IntN(6) == 0 {
			fmt.Fprintf(&text, "%s# below-%d\n\n", margin, i)
		}
	}
	return text.String()
}

func TestEditsOfAKptfileKeepEveryComment(t *testing.T) {
	comments := func(text string) []string {
		return slices.Compact(slices.Sorted(slices.Values(regexp.MustCompile(`# \w+-\d+`).FindAllString(text, -1))))
	}
	for name, edit := range map[string]kptfileEdit{"pin": pinEdit, "save": saveEdit} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(150) {
				steps := generateSteps(rand.New(rand.NewPCG(seed, 0)))
				got := editSteps(t, steps, edit)
				if diff := cmp.Diff(comments(steps), comments(got)); diff != "" {
					t.Fatalf("seed %d (-want +got):\n%s\nBefore:\n%s\nAfter:\n%s", seed, diff, steps, got)
				}
			}
		})
	}
}
