package pipeline

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/ext"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

const (
	// celCostLimit bounds an expression's work, with the same value as kpt.
	celCostLimit = 1_000_000
	// celInterruptCheck is how many iterations of a loop run between checks for cancellation.
	celInterruptCheck = 100
)

// celEnvironment has kpt's options and extensions. It is built on first use, so that the plugin starts quickly.
var celEnvironment = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(
		cel.Variable("resources", cel.ListType(cel.DynType)),
		cel.OptionalTypes(),
		cel.CrossTypeNumericComparisons(true),
		cel.HomogeneousAggregateLiterals(),
		cel.DefaultUTCTimeZone(true),
		ext.Strings(ext.StringsVersion(2)),
		ext.Sets(),
		ext.Lists(ext.ListsVersion(3)),
		ext.TwoVarComprehensions(),
	)
})

// evaluateWhen reports whether a step's CEL expression holds for its items.
func evaluateWhen(ctx context.Context, expression string, exchange krm.Exchange) (bool, error) {
	program, err := compileWhen(expression)
	if err != nil {
		return false, fmt.Errorf("the condition %q does not compile: %w", expression, err)
	}
	resources := make([]ref.Val, len(exchange.Items))
	for i := range resources {
		resources[i] = celValue(withIdentityDefaults(exchange.Sent(i)))
	}
	value, _, err := program.ContextEval(ctx, map[string]any{"resources": resources})
	if err != nil {
		return false, fmt.Errorf("the condition %q failed: %w; test for a field that may be absent with has(), "+
			"and narrow many resources with selectors", expression, err)
	}
	holds, ok := value.(types.Bool)
	if !ok {
		return false, fmt.Errorf("the condition %q must give a bool, and gave a %s", expression, value.Type().TypeName())
	}
	return bool(holds), nil
}

func compileWhen(expression string) (cel.Program, error) {
	env, err := celEnvironment()
	if err != nil {
		return nil, err
	}
	ast, issues := env.Compile(expression)
	if issues.Err() != nil {
		return nil, issues.Err()
	}
	return env.Program(ast, cel.CostLimit(celCostLimit), cel.InterruptCheckFrequency(celInterruptCheck))
}

// withIdentityDefaults sets a missing apiVersion, kind, name or namespace to "", as kpt does,
// so that an expression can compare them on any resource.
func withIdentityDefaults(n *yaml.Node) *yaml.Node {
	for _, keys := range [][]string{{"apiVersion"}, {"kind"}, {"metadata", "name"}, {"metadata", "namespace"}} {
		if yamlnode.IsNull(yamlnode.Get(n, keys...)) {
			n = yamlnode.Set(n, yamlnode.String(""), keys...)
		}
	}
	return n
}

// celValue converts YAML to a CEL value, with the types that Kubernetes would read. Keys and dates are strings.
func celValue(n *yaml.Node) ref.Val {
	n = yamlnode.Target(n)
	switch n.Kind {
	case yaml.MappingNode:
		entries := map[ref.Val]ref.Val{}
		for pair := range slices.Chunk(yamlnode.Entries(n), 2) {
			entries[types.String(yamlnode.Target(pair[0]).Value)] = celValue(pair[1])
		}
		return types.NewRefValMap(types.DefaultTypeAdapter, entries)
	case yaml.SequenceNode:
		items := make([]ref.Val, len(n.Content))
		for i, item := range n.Content {
			items[i] = celValue(item)
		}
		return types.NewRefValList(types.DefaultTypeAdapter, items)
	}
	return celScalar(n)
}

func celScalar(n *yaml.Node) ref.Val {
	var whole int64
	var float float64
	switch tag := yamlnode.KubernetesTag(n); {
	case tag == yaml.NodeTagNull:
		return types.NullValue
	case tag == yaml.NodeTagBool:
		return types.Bool(yamlnode.IsTrue(n))
	case tag == yaml.NodeTagInt && n.Decode(&whole) == nil:
		return types.Int(whole)
	case (tag == yaml.NodeTagInt || tag == yaml.NodeTagFloat) && n.Decode(&float) == nil:
		return types.Double(float)
	}
	return types.String(n.Value)
}
