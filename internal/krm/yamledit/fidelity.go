package yamledit

import (
	"cmp"
	"hash/maphash"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// A Fidelity says how faithfully a function keeps the spelling of its input, and so which differences between two
// scalars it meant as changes.
type Fidelity int

const (
	// Verbatim is for a function that edits text or nodes, and so chooses every spelling itself. If any reader gives a
	// scalar another type than before, the scalar has changed.
	Verbatim Fidelity = iota
	// Reserialized is for a function whose library writes its output from plain data. The library respells values as
	// its own version of YAML read them, and that is no change.
	Reserialized
	// ReserializedYAML11 is Reserialized for a library that is known to read YAML 1.1. It carries
	// a bare no through as false, so the string "no" in its place is a change.
	ReserializedYAML11
	// ViaJSON is for a tree that we turned into JSON and back, as Kubernetes reads it.
	ViaJSON
)

// sameScalar reports whether a function of this fidelity left a scalar's value unchanged.
func (f Fidelity) sameScalar(before, after *yaml.Node) bool {
	if before.Value == after.Value && before.Style == after.Style && before.Tag == after.Tag {
		return true
	}
	if f == ViaJSON {
		return sameValue(before, after)
	}
	beforeTypes := yamlnode.TypesOf(before)
	afterTypes := yamlnode.TypesOf(after)
	if beforeTypes == afterTypes && beforeTypes.PyYAML == yamlnode.TypeTimestamp {
		return sameInstant(before.Value, after.Value)
	}
	if beforeTypes == afterTypes {
		return sameValue(before, after)
	}
	if f.respellsOnPurpose(before, after) {
		return false
	}
	return isCarriedThrough(before, after)
}

func (f Fidelity) isReserialized() bool { return f == Reserialized || f == ReserializedYAML11 }

// respellsOnPurpose reports whether the author of after, and not a library, chose how it is spelled.
func (f Fidelity) respellsOnPurpose(before, after *yaml.Node) bool {
	if f != ReserializedYAML11 {
		return f == Verbatim
	}
	return yamlnode.TypesOf(yamlnode.Target(before)).IsStringOnlyInYAML12() && before.Value == after.Value
}

// isCarriedThrough reports whether some library, having read before, would write after for the same value.
func isCarriedThrough(before, after *yaml.Node) bool {
	beforeTypes := yamlnode.TypesOf(before)
	afterTypes := yamlnode.TypesOf(after)
	if before.Value == after.Value {
		return beforeTypes.MayBeString() && afterTypes.MayBeString()
	}
	if beforeTypes.PyYAML == yamlnode.TypeTimestamp {
		return sameInstant(before.Value, after.Value)
	}
	// PyYAML reads a bare 22:22 as 1342. Keep the old spelling, since to Kubernetes it is a string.
	if beforeTypes.PyYAML == yamlnode.TypeNumber && sameInBase60(before.Value, after) {
		return true
	}
	return sameValue(before, after)
}

// sameValue reports whether Kubernetes reads two scalars as the same value, as with 0755 and 493, or yes and true.
func sameValue(a, b *yaml.Node) bool {
	tagA := yamlnode.KubernetesTag(a)
	tagB := yamlnode.KubernetesTag(b)
	switch {
	case isText(tagA) && isText(tagB):
		return a.Value == b.Value
	case isNumber(tagA) && isNumber(tagB):
		return sameNumber(a, b)
	case tagA == yaml.NodeTagBool && tagB == yaml.NodeTagBool:
		return yamlnode.IsTrue(a) == yamlnode.IsTrue(b)
	}
	return tagA == tagB
}

func isNumber(tag string) bool { return tag == yaml.NodeTagInt || tag == yaml.NodeTagFloat }

// isText reports whether a scalar with this tag is a string in JSON. Dates and custom tags are.
func isText(tag string) bool {
	return !isNumber(tag) && tag != yaml.NodeTagBool && tag != yaml.NodeTagNull
}

func sameNumber(a, b *yaml.Node) bool {
	wholeA, isWholeA := integer(a)
	wholeB, isWholeB := integer(b)
	if isWholeA && isWholeB {
		return wholeA.Cmp(wholeB) == 0
	}
	var floatA, floatB float64
	if a.Decode(&floatA) != nil || b.Decode(&floatB) != nil {
		return a.Value == b.Value
	}
	return cmp.Compare(floatA, floatB) == 0
}

// integer parses a whole number, even one past 64 bits, which the YAML parser takes for a float.
func integer(n *yaml.Node) (*big.Int, bool) {
	return new(big.Int).SetString(n.Value, 0)
}

// sameInBase60 reports whether number is what YAML 1.1 makes of a text such as 22:22.
func sameInBase60(text string, number *yaml.Node) bool {
	var want float64
	if !strings.Contains(text, ":") || !isNumber(number.ShortTag()) || number.Decode(&want) != nil {
		return false
	}
	var sum float64
	for digit := range strings.SplitSeq(strings.ReplaceAll(strings.TrimLeft(text, "+-"), "_", ""), ":") {
		value, err := strconv.ParseFloat(digit, 64)
		if err != nil {
			return false
		}
		sum = sum*60 + value
	}
	if strings.HasPrefix(text, "-") {
		sum = -sum
	}
	return math.Abs(sum-want) <= math.Abs(want)*1e-15
}

// sameInstant compares timestamps to the microsecond, which is all that PyYAML keeps.
func sameInstant(a, b string) bool {
	timeA, okA := parseTimestamp(a)
	timeB, okB := parseTimestamp(b)
	if !okA || !okB {
		return a == b
	}
	return timeA.Truncate(time.Microsecond).Equal(timeB.Truncate(time.Microsecond))
}

func parseTimestamp(text string) (time.Time, bool) {
	text = strings.Replace(strings.ToUpper(text), "T", " ", 1)
	for _, layout := range []string{"2006-1-2", "2006-1-2 15:4:5", "2006-1-2 15:4:5Z07:00", "2006-1-2 15:4:5 Z07:00"} {
		if instant, err := time.Parse(layout, text); err == nil {
			return instant, true
		}
	}
	return time.Time{}, false
}

// libraryFloat matches the floats that Go and JavaScript write with no point, such as 1e+06 and 1e-7.
var libraryFloat = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^-?[1-9]e([-+]\d\d+|-[7-9])$`)
})

// disambiguate respells, in place, a bare scalar from a library whose type readers disagree on. No library writes a
// boolean as y, or a number as 1e3 or 12:30, so those were strings to it and get quotes.
func disambiguate(n *yaml.Node) {
	types := yamlnode.TypesOf(n)
	numberToYAML11 := types.Kubernetes == yamlnode.TypeNumber && types.PyYAML == yamlnode.TypeNumber
	switch {
	case types.Agree() || numberToYAML11 || types.PyYAML == yamlnode.TypeTimestamp:
	case libraryFloat().MatchString(n.Value):
		n.Value = yamlnode.Number(n.Value).Value
	default:
		n.Tag = yaml.NodeTagString
		n.Style = yaml.DoubleQuotedStyle
	}
}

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
