package yamlnode_test

import (
	"testing"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

func TestMaxNodes(t *testing.T) {
	for name, test := range map[string]struct {
		text         string
		bound, nodes int
	}{
		"block style is counted exactly":   {text: "a-b: 1\nc:\n- d\n- - -1\n-", bound: 9, nodes: 9},
		"keys without values":              {text: "{a, b, c}", bound: 7, nodes: 7},
		"pairs in a list":                  {text: "[? a]", bound: 4, nodes: 4},
		"an apostrophe hides nothing":      {text: "a: from the\n  '90s\nb: [1]", bound: 6, nodes: 6},
		"other line breaks hide nothing":   {text: "-\r-\u0085-\u2028- a", bound: 5, nodes: 5},
		"strings and comments count extra": {text: "a: 'b: c' # d", bound: 6, nodes: 3},
	} {
		t.Run(name, func(t *testing.T) {
			equal(t, yamlnode.MaxNodes(test.text), test.bound)
			equal(t, yamlnode.CountNodes(parse(t, test.text)), test.nodes)
		})
	}
}
