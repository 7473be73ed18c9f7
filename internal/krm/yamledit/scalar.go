package yamledit

import (
	"cmp"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// A Fidelity says how well a tree has kept the spelling of the one that it was
// made from, and so which differences between their scalars were meant.
type Fidelity int

const (
	// Verbatim is for a tree whose spelling is its author's choice. A change of
	// type for any reader is a change.
	Verbatim Fidelity = iota
	// Reserialized is for a tree that a library wrote from plain data. It spells a
	// value as its own version of YAML read it, which changes nothing.
	Reserialized
	// ReserializedYAML11 is Reserialized for a library that is known to read YAML 1.1. It carries
	// a bare no through as false, so the string "no" in its place is a change.
	ReserializedYAML11
	// ViaJSON is for a tree that we turned into JSON and back, as Kubernetes reads it.
	ViaJSON
)

// sameScalar reports whether after, which has this fidelity, stands for before.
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

// isCarriedThrough reports whether some library writes after for what it read from before.
func isCarriedThrough(before, after *yaml.Node) bool {
	beforeTypes := yamlnode.TypesOf(before)
	afterTypes := yamlnode.TypesOf(after)
	if before.Value == after.Value {
		return beforeTypes.MayBeString() && afterTypes.MayBeString()
	}
	if beforeTypes.PyYAML == yamlnode.TypeTimestamp {
		return sameInstant(before.Value, after.Value)
	}
	// PyYAML reads a bare 22:22 as 1342. To Kubernetes it is a string, which would be lost.
	if beforeTypes.PyYAML == yamlnode.TypeNumber && sameInBase60(before.Value, after) {
		return true
	}
	return sameValue(before, after)
}

// sameValue sees through a respelling, such as 0755 to 493, yes to true, ~ to null or 1.0 to 1.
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

// isText holds for dates and for values with a tag of their own too, which JSON turns into strings.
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

// integer also reads one past 64 bits, which the parser takes for a float.
func integer(n *yaml.Node) (*big.Int, bool) {
	return new(big.Int).SetString(n.Value, 0)
}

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

// disambiguate respells, in place, a scalar that a library wrote bare and that
// readers disagree on. No library writes a boolean as y, or a number as 1e3 or
// 12:30, so those were strings to it.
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
