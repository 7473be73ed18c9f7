package yamlnode

import (
	"regexp"
	"strconv"
	"strings"
	"sync"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// A Type is the type that one YAML reader gives a scalar.
type Type uint8

// Integers and floats are one type, as they are in JSON and so to Kubernetes.
const (
	TypeString Type = iota
	TypeNull
	TypeBool
	TypeNumber
	TypeTimestamp
	// TypeKeyword is for YAML 1.1's "<<" and "=".
	TypeKeyword
)

// Types holds a scalar's type for each of the YAML readers that commonly read manifests.
type Types struct {
	// Kubernetes reads YAML 1.1, but has no base 60 or dates, and takes 1e3 and 0o7 for numbers.
	Kubernetes Type
	// PyYAML reads YAML 1.1, but takes y and n for strings.
	PyYAML Type
	// Core is YAML 1.2's core schema.
	Core Type
}

// Agree reports whether the scalar has the same type to every reader.
func (t Types) Agree() bool { return t == allOf(t.Core) }

// IsString reports whether the scalar is a string to every reader.
func (t Types) IsString() bool { return t == allOf(TypeString) }

// IsStringOnlyInYAML12 reports whether the scalar is a boolean or a number to all YAML 1.1 readers, but not in 1.2.
func (t Types) IsStringOnlyInYAML12() bool {
	return t.Core == TypeString && t.Kubernetes != TypeString && t.PyYAML != TypeString
}

// MayBeString reports whether the scalar is a string to some reader.
func (t Types) MayBeString() bool {
	return t.Kubernetes == TypeString || t.PyYAML == TypeString || t.Core == TypeString
}

// KubernetesTag returns a scalar's tag as Kubernetes reads it. Unlike in ShortTag, a bare yes or off is a boolean.
func KubernetesTag(n *yaml.Node) string {
	if IsPlain(n) && len(n.Value) <= len("off") && plainTypes(n.Value).Kubernetes == TypeBool {
		return yaml.NodeTagBool
	}
	return n.ShortTag()
}

// IsTrue reports whether a boolean is true, in any of YAML 1.1's spellings.
func IsTrue(n *yaml.Node) bool {
	switch strings.ToLower(n.Value) {
	case "true", "yes", "y", "on":
		return true
	}
	return false
}

func allOf(t Type) Types { return Types{Kubernetes: t, PyYAML: t, Core: t} }

const (
	timestampTag = "!!timestamp"
	mergeTag     = "!!merge"
)

// String returns a scalar that is this string to every reader.
func String(value string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: yaml.NodeTagString, Value: value}
	if !plainTypes(value).IsString() {
		node.Style = yaml.DoubleQuotedStyle
	}
	return node
}

// Number returns a scalar that every reader takes for this JSON number. YAML 1.1 needs a decimal point and a sign in an
// exponent, so 1e3 becomes 1.0e+3.
func Number(text string) *yaml.Node {
	mantissa, exponent, hasExponent := strings.Cut(strings.ToLower(text), "e")
	if hasExponent {
		if !strings.Contains(mantissa, ".") {
			mantissa += ".0"
		}
		if !strings.ContainsAny(exponent, "+-") {
			exponent = "+" + exponent
		}
		text = mantissa + "e" + exponent
	}
	node := &yaml.Node{Kind: yaml.ScalarNode, Value: text}
	node.Tag = node.ShortTag()
	return node
}

// IsPlain reports whether a scalar has no quotes or tag, so that its spelling decides its type.
func IsPlain(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Style == 0 }

// TypesOf returns a scalar's types. A scalar with a custom tag counts as a string.
func TypesOf(n *yaml.Node) Types {
	if IsPlain(n) {
		return plainTypes(n.Value)
	}
	switch n.ShortTag() {
	case yaml.NodeTagNull:
		return allOf(TypeNull)
	case yaml.NodeTagBool:
		return allOf(TypeBool)
	case yaml.NodeTagInt, yaml.NodeTagFloat:
		return allOf(TypeNumber)
	}
	return allOf(TypeString)
}

// These patterns are compiled on first use, so that they do not slow down the plugin's start.
var (
	coreNumber   = lazyPattern(`[-+]?(\.\d+|\d+(\.\d*)?)([eE][-+]?\d+)?`, `0o[0-7]+`, `0x[\da-fA-F]+`)
	yaml11Number = lazyPattern(
		`[-+]?(0b[01_]+|0[0-7_]*|[1-9][\d_]*(:[0-5]?\d)*|0x[\da-fA-F_]+)`,
		`([-+]?\d[\d_]*\.[\d_]*|\.\d[\d_]*)([eE][-+]\d+)?`,
		`[-+]?\d[\d_]*(:[0-5]?\d)+\.[\d_]*`,
	)
	yaml11Timestamp = lazyPattern(
		`\d{4}-\d\d-\d\d`,
		`\d{4}-\d\d?-\d\d?([Tt]|[ \t]+)\d\d?:\d\d:\d\d(\.\d*)?([ \t]*(Z|[-+]\d\d?(:\d\d)?))?`,
	)
)

func lazyPattern(alternatives ...string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^(?:` + strings.Join(alternatives, "|") + `)$`)
	})
}

// plainTypes returns the types of a scalar that is written without quotes or a tag.
func plainTypes(text string) Types {
	switch text {
	case "", "~", "null", "Null", "NULL":
		return allOf(TypeNull)
	case "true", "True", "TRUE", "false", "False", "FALSE":
		return allOf(TypeBool)
	case "yes", "Yes", "YES", "no", "No", "NO", "on", "On", "ON", "off", "Off", "OFF":
		return Types{Kubernetes: TypeBool, PyYAML: TypeBool}
	case "y", "Y", "n", "N":
		return Types{Kubernetes: TypeBool}
	case ".inf", ".Inf", ".INF", "+.inf", "+.Inf", "+.INF", "-.inf", "-.Inf", "-.INF", ".nan", ".NaN", ".NAN":
		return allOf(TypeNumber)
	case "<<", "=":
		return Types{PyYAML: TypeKeyword}
	}
	var types Types
	if !strings.ContainsAny(text[:1], "0123456789+-.") {
		return types
	}
	if _, err := strconv.Atoi(text); err == nil && text[0] > '0' { // Fast path: most numbers need no regular expression.
		return allOf(TypeNumber)
	}
	// Go's YAML 1.1 and 1.2 libraries read numbers alike.
	tag := (&yaml.Node{Kind: yaml.ScalarNode, Value: text}).ShortTag()
	if tag == yaml.NodeTagInt || tag == yaml.NodeTagFloat {
		types.Kubernetes = TypeNumber
	}
	if coreNumber().MatchString(text) {
		types.Core = TypeNumber
	}
	if yaml11Number().MatchString(text) {
		types.PyYAML = TypeNumber
	} else if tag == timestampTag || yaml11Timestamp().MatchString(text) {
		types.PyYAML = TypeTimestamp
	}
	return types
}
