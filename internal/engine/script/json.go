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

// Numbers that JSON, or JavaScript, cannot hold travel as an object with one of these keys.
const intKey, floatKey = "$fnrunner.int", "$fnrunner.float"

// maxExactBits is the size of the whole numbers that JavaScript holds exactly.
const maxExactBits = 53

// spellNumber returns JSON from which a script gets the number back whole, and a float as a float.
func spellNumber(n *yaml.Node) string {
	// This goes by the text, since the parser takes an integer past 64 bits for a float.
	if whole, ok := new(big.Int).SetString(n.Value, 0); ok {
		if whole.BitLen() > maxExactBits {
			return fmt.Sprintf(`{%q:"%s"}`, intKey, whole)
		}
		return whole.String()
	}
	var float float64
	if err := n.Decode(&float); err != nil {
		quoted, _ := json.Marshal(n.Value) // a string always encodes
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

// restoreNumbers undoes those objects, in place.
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

// itemKeys are the ways to know an item again, best first.
func itemKeys(n *yaml.Node) []string {
	note := func(key string) string {
		return yamlnode.Text(n, "metadata", "annotations", "internal.config.kubernetes.io/"+key)
	}
	var keys []string
	if id := note("id"); id != "" {
		keys = append(keys, "id "+id)
	}
	keys = append(
		keys,
		fmt.Sprintf("name %q %q %q", yamlnode.Text(n, "kind"), yamlnode.Text(n, "metadata", "namespace"),
			yamlnode.Text(n, "metadata", "name")),
	)
	if file := note("path"); file != "" {
		keys = append(keys, fmt.Sprintf("place %q %q %q", note("package-path"), file, note("index")))
	}
	return append(keys, fmt.Sprintf("namesake %q %q", yamlnode.Text(n, "kind"), yamlnode.Text(n, "metadata", "name")))
}
