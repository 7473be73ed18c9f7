package script

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamledit"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// An Evaluator runs the script in each call's function config. Like any other function, it takes a ResourceList and returns one.
type Evaluator struct {
	Runtime Runtime
	// Open returns the evaluator for the pods of an environment.
	Open func(Environment) Launcher
}

// A Launcher is the evaluator for pods that run the script launcher. Its input and output are the launcher's JSON.
type Launcher interface {
	evaluator.Evaluator
	Prepare(ctx context.Context, config *yaml.Node) error
}

func (s Script) environment(runtime Runtime) Environment {
	// The list is part of the pod's identity, which line endings and a byte order mark should not change.
	list := strings.NewReplacer("\r\n", "\n", "\ufeff", "").Replace(string(s.Dependencies))
	return Environment{Runtime: runtime, Dependencies: strings.TrimSpace(list)}
}

// EnvironmentOf returns the environment of the script in a config. With no script, it has no dependencies.
func EnvironmentOf(runtime Runtime, config *yaml.Node) Environment {
	s, _, _ := fromConfig(runtime, config)
	return s.environment(runtime)
}

// Prepare starts the pod for a config's script before its call. It ignores errors, which the call reports.
func (e Evaluator) Prepare(ctx context.Context, config *yaml.Node) error {
	if s, _, err := fromConfig(e.Runtime, config); err == nil {
		_ = e.Open(s.environment(e.Runtime)).Prepare(ctx, config)
	}
	return nil
}

// Evaluate implements evaluator.Evaluator.
func (e Evaluator) Evaluate(ctx context.Context, call evaluator.Call) (evaluator.Outcome, error) {
	list, err := krm.ParseList(call.Stdin)
	if err != nil {
		return evaluator.Outcome{}, evaluator.Errorf(evaluator.Failed, "the function's input: %w", err)
	}
	s, config, err := fromConfig(e.Runtime, list.Config)
	if err != nil {
		return evaluator.Outcome{}, &evaluator.Error{Kind: evaluator.Failed, Err: err}
	}
	marker := []byte(rand.Text())
	call.Stdin = request(s, marker, list.Items, config, call.Limit())
	out, err := e.Open(s.environment(e.Runtime)).Evaluate(ctx, call)
	if err != nil {
		return out, err
	}
	// The reply is between two markers. Anything else on stdout, such as a child process's output, goes to the log.
	before, rest, _ := bytes.Cut(out.Stdout, marker)
	reply, after, complete := bytes.Cut(rest, marker)
	out.Stdout = nil
	out.Stderr = slices.Concat(out.Stderr, evaluator.Clip(slices.Concat(before, after), 1<<20))
	if out.ExitCode != 0 {
		return out, nil
	}
	if complete {
		out.Stdout, out.ExitCode, err = restore(list.Items, reply)
	} else {
		err = errors.New("it exited before main returned")
	}
	if err != nil {
		err = fmt.Errorf("the script %s: %w", s.Name, err)
		return evaluator.Outcome{}, &evaluator.Error{Kind: evaluator.Failed, Err: err, Outcome: out}
	}
	return out, nil
}

// request returns the launcher's input.
func request(s Script, marker []byte, items []*yaml.Node, config *yaml.Node, timeout time.Duration) []byte {
	// The launcher prints the script's stack a little before the timeout, which kills it.
	reportAfter := timeout - min(timeout/3, 2*time.Second)
	const format = `{"marker":"%s","reportAfter":%g,"source":"%s","name":%s,` +
		`"list":{"apiVersion":"config.kubernetes.io/v1","kind":"ResourceList","results":[],"items":%s,"functionConfig":%s}}`
	return fmt.Appendf(nil, format,
		marker,
		reportAfter.Seconds(),
		base64.StdEncoding.EncodeToString(s.Source),
		yamledit.CompactJSON(yamlnode.String(s.Name), spellNumber),
		yamledit.CompactJSON(&yaml.Node{Kind: yaml.SequenceNode, Content: items}, spellNumber),
		yamledit.CompactJSON(config, spellNumber),
	)
}

// restore turns the launcher's reply into a ResourceList, in which each item keeps the comments and spelling
// of the item that was sent. As with kpt's SDKs, a result that is an error makes the exit code 1.
func restore(sent []*yaml.Node, reply []byte) (stdout []byte, exitCode int, err error) {
	if bytes.HasPrefix(reply, []byte("[")) { // main may return only the items.
		reply = slices.Concat([]byte(`{"kind":"ResourceList","items":`), reply, []byte("}"))
	}
	root, _, err := new(yamlnode.Parser).ParseJSON(string(reply), 1)
	if errors.Is(err, yamlnode.ErrNotJSON) {
		return nil, 0, errors.New("main must return the resource list, its items, or nothing; not a string, a number or a boolean")
	}
	if err != nil {
		return nil, 0, err
	}
	restoreNumbers(root)
	items := yamlnode.Get(root, "items")
	results := yamlnode.Get(root, "results")
	if items == nil || items.Kind != yaml.SequenceNode {
		return nil, 0, errors.New(`the resource list must keep a list of "items"`)
	}
	known := map[string]*yaml.Node{}
	for _, item := range slices.Backward(sent) {
		for _, key := range itemKeys(item) {
			known[key] = item
		}
	}
	for i, item := range items.Content {
		var before *yaml.Node
		for _, key := range itemKeys(item) {
			before = cmp.Or(before, known[key])
		}
		if before != nil {
			items.Content[i] = yamledit.ViaJSON.Merge(before, item)
		}
	}
	if slices.ContainsFunc(evaluator.ParseResults(results), evaluator.Result.IsError) {
		exitCode = 1
	}
	stdout, err = krm.List{Items: items.Content, Results: results}.Encode()
	return stdout, exitCode, err
}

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
