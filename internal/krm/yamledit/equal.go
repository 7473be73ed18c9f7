package yamledit

import (
	"hash/maphash"
	"slices"
	"strconv"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// Equal reports whether after holds the same data as before, however it is written.
func (f Fidelity) Equal(before, after *yaml.Node) bool {
	before = yamlnode.Target(before)
	after = yamlnode.Target(after)
	if before == after {
		return true
	}
	if before.Kind != after.Kind {
		return false
	}
	switch before.Kind {
	case yaml.ScalarNode:
		return f.sameScalar(before, after)
	case yaml.MappingNode:
		return f.equalEntries(yamlnode.Entries(before), yamlnode.Entries(after))
	}
	return slices.EqualFunc(before.Content, after.Content, f.Equal)
}

func (f Fidelity) equalEntries(before, after []*yaml.Node) bool {
	if len(before) != len(after) {
		return false
	}
	keys := newIndex(after)
	own := newIndex(before)
	for i := 0; i < len(before); i += 2 {
		j := f.findKey(keys, before[i], i, own)
		if j < 0 || !f.equalKeys(before[i], after[j]) || !f.Equal(before[i+1], after[j+1]) {
			return false
		}
	}
	return true
}

// equalKeys compares two keys that findKey has paired. It ignores the quotes that a library adds, since every key is a
// string in JSON and to Kubernetes.
func (f Fidelity) equalKeys(before, after *yaml.Node) bool {
	return !f.respellsOnPurpose(before, after) || f.Equal(before, after)
}

// findKey returns the position in later of a key of the mapping own, or -1. It also finds a key that a library has
// respelled, such as on as true, or 0x10 as 16.
func (f Fidelity) findKey(later *index, key *yaml.Node, guess int, own *index) int {
	if at := later.find(key, guess); at >= 0 || !f.isReserialized() {
		return at
	}
	key = yamlnode.Target(key)
	respelled := &yaml.Node{Kind: yaml.ScalarNode}
	whole, isWhole := integer(key)
	switch tag := yamlnode.KubernetesTag(key); {
	case tag == yaml.NodeTagBool:
		respelled.Value = strconv.FormatBool(yamlnode.IsTrue(key))
	case tag == yaml.NodeTagInt && isWhole:
		respelled.Value = whole.String()
	default:
		return -1
	}
	if own.find(respelled, guess) >= 0 {
		return -1
	}
	return later.find(respelled, guess)
}

// An index finds the keys of a mapping in constant time.
type index struct {
	entries []*yaml.Node
	byKey   map[string]int
}

func newIndex(entries []*yaml.Node) *index { return &index{entries: entries} }

// find returns a key's position, or -1. It tries the guess first, which usually saves building the map.
func (x *index) find(key *yaml.Node, guess int) int {
	name := yamlnode.Target(key).Value
	if guess < len(x.entries) && yamlnode.Target(x.entries[guess]).Value == name {
		return guess
	}
	if x.byKey == nil {
		x.byKey = make(map[string]int, len(x.entries)/2)
		for i := 0; i < len(x.entries); i += 2 {
			x.byKey[yamlnode.Target(x.entries[i]).Value] = i
		}
	}
	if i, ok := x.byKey[name]; ok {
		return i
	}
	return -1
}

var seed = maphash.MakeSeed()

// fingerprint returns a hash of a tree's data, which ignores style and the order of keys.
func fingerprint(n *yaml.Node) uint64 {
	n = yamlnode.Target(n)
	sum := maphash.String(seed, n.Value)
	if n.Kind == yaml.MappingNode {
		for pair := range slices.Chunk(yamlnode.Entries(n), 2) {
			sum += maphash.Comparable(seed, [2]uint64{fingerprint(pair[0]), fingerprint(pair[1])})
		}
		return sum
	}
	for _, item := range n.Content {
		sum = maphash.Comparable(seed, [2]uint64{sum, fingerprint(item)})
	}
	return sum
}
