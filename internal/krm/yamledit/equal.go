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

// equalKeys is for keys that findKey has paired. To Kubernetes and in JSON every key is a
// string, so the quotes that a library gives one mean nothing.
func (f Fidelity) equalKeys(before, after *yaml.Node) bool {
	return !f.respellsOnPurpose(before, after) || f.Equal(before, after)
}

// findKey returns the position of one of own's keys among the later keys, or -1.
// A library may have respelled it, as from on to true or from 0x10 to 16.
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

// find returns a key's position, or -1. It is usually at the guess.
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

// fingerprint is the same for trees that differ only in form and key order.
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
