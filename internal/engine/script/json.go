package script

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// A number that JSON or JavaScript cannot hold travels as an object with one of these keys.
const intKey, floatKey = "$fnrunner.int", "$fnrunner.float"

// maxExactBits is the size of the largest integers that JavaScript holds exactly.
const maxExactBits = 53

// spellNumber returns the JSON for a number. An integer loses no digits, and a float stays a float.
func spellNumber(n *yaml.Node) string {
	// Read the text and not the tag, since the YAML parser tags an integer of over 64 bits as a float.
	if whole, ok := new(big.Int).SetString(n.Value, 0); ok {
		if whole.BitLen() > maxExactBits {
			return fmt.Sprintf(`{%q:"%s"}`, intKey, whole)
		}
		return whole.String()
	}
	var float float64
	if err := n.Decode(&float); err != nil {
		quoted, _ := json.Marshal(n.Value) // A string always encodes.
		return string(quoted)
	}
	if math.IsInf(float, 0) || math.IsNaN(float) {
		return fmt.Sprintf(`{%q:"%v"}`, floatKey, float)
	}
	text := strconv.FormatFloat(float, 'g', -1, 64)
	if !strings.ContainsAny(text, ".e") {
		return text + ".0"
	}
	return text
}

// restoreNumbers replaces each object with intKey or floatKey by its number, in place.
func restoreNumbers(n *yaml.Node) {
	if n.Kind == yaml.MappingNode && len(n.Content) == 2 && slices.Contains([]string{intKey, floatKey}, n.Content[0].Value) {
		value := strings.NewReplacer("infinity", ".inf", "inf", ".inf", "nan", ".nan").Replace(strings.ToLower(n.Content[1].Value))
		*n = yaml.Node{Kind: yaml.ScalarNode, Value: value}
		n.Tag = n.ShortTag()
	}
	for _, child := range n.Content {
		restoreNumbers(child)
	}
}

// itemKeys returns the keys by which a returned item is matched to one that was sent, most reliable first.
func itemKeys(n *yaml.Node) []string {
	annotation := func(key string) string {
		return yamlnode.Text(n, "metadata", "annotations", "internal.config.kubernetes.io/"+key)
	}
	var keys []string
	if id := annotation("id"); id != "" {
		keys = append(keys, "id "+id)
	}
	kind := yamlnode.Text(n, "kind")
	name := yamlnode.Text(n, "metadata", "name")
	keys = append(keys, fmt.Sprintf("name %q %q %q", kind, yamlnode.Text(n, "metadata", "namespace"), name))
	if file := annotation("path"); file != "" {
		keys = append(keys, fmt.Sprintf("place %q %q %q", annotation("package-path"), file, annotation("index")))
	}
	return append(keys, fmt.Sprintf("name in any namespace %q %q", kind, name))
}
