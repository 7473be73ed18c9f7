package krm

import (
	"strings"
	"testing"
)

func TestNodeBudget(t *testing.T) {
	const limit = 100
	// Each of these has 3 nodes, and an upper bound of over 80.
	embedded := "a: |\n  " + strings.Repeat("1,", 40) + "\n"
	quoted := `{"a":"` + strings.Repeat("1,", 400) + `"}`
	items := func(count int) string { return strings.Repeat("- 1\n", count) }
	for name, test := range map[string]struct {
		texts []string
		fits  bool
	}{
		"at the limit":                     {texts: []string{items(49), items(49)}, fits: true},
		"one over":                         {texts: []string{items(49), items(50)}},
		"after an apostrophe":              {texts: []string{"- from the\n  '90s\n" + items(limit)}},
		"in what only looks like a block":  {texts: []string{"['\na: |\n  ', " + strings.Repeat("1,", limit) + "]"}},
		"empty documents":                  {texts: []string{strings.Repeat("---\n", limit+1)}},
		"end markers":                      {texts: []string{strings.Repeat("...\n", limit+1)}},
		"text in strings of many files":    {texts: []string{embedded, embedded, embedded, items(90)}, fits: true},
		"the same and one over":            {texts: []string{embedded, embedded, embedded, items(91)}},
		"text in strings of many sections": {texts: []string{strings.Repeat("---\n"+embedded, 33)}, fits: true},
		"JSON is counted exactly":          {texts: []string{quoted, `{"a":[` + strings.Repeat("1,", 93) + "1]}"}, fits: true},
		"JSON that is one over":            {texts: []string{quoted, `{"a":[` + strings.Repeat("1,", 94) + "1]}"}},
		"JSON that goes on as YAML":        {texts: []string{`{"a":1, b: [` + strings.Repeat("1,", limit) + "]}"}},
		"documents that do not parse":      {texts: []string{items(60) + "]", items(60) + "]"}},
	} {
		t.Run(name, func(t *testing.T) {
			budget := nodeBudget{limit: limit}
			fits := true
			for _, content := range test.texts {
				fits = fits && budget.add(text{content: content})
			}
			if fits != test.fits {
				t.Errorf("fits is %t, want %t", fits, test.fits)
			}
		})
	}
}

func TestALongListIsCountedInBatches(t *testing.T) {
	// Each item fills a batch. It has 3 nodes, and an upper bound of batchSize.
	const limit = 2 * batchSize
	row := strings.Repeat("1,", batchSize/2)
	item := "- a: |\n    " + row + "\n"
	for name, test := range map[string]struct {
		items string
		fits  bool
	}{
		"text in strings":         {items: strings.Repeat(item, 4), fits: true},
		"as many real values":     {items: strings.Repeat("- ["+row+"]\n", 5)},
		"one batch over":          {items: "- a: '" + row + row + row + "'\n" + item},
		"a cut inside of a quote": {items: "- ['" + row + "\n" + strings.Repeat("- ', "+row+" '\n", 5) + "- ']\n"},
	} {
		t.Run(name, func(t *testing.T) {
			budget := nodeBudget{limit: limit}
			if fits := budget.add(text{content: "kind: List\nitems:\n" + test.items}); fits != test.fits {
				t.Errorf("fits is %t, want %t", fits, test.fits)
			}
		})
	}
}
