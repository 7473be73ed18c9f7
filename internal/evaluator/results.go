package evaluator

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxResultLine keeps one long message from taking the room of all the others.
const maxResultLine = 2 << 10

// resultsOf returns the results of a function's output, without parsing its items if it can help it.
func resultsOf(out []byte) []*yaml.Node {
	text := topLevel(out, "results")
	if isFlow(out) {
		text = out
	}
	var fromJSON struct{ Results json.RawMessage }
	var compact bytes.Buffer
	if json.Unmarshal(text, &fromJSON) == nil && json.Compact(&compact, fromJSON.Results) == nil {
		text = append([]byte("results: "), compact.Bytes()...)
	}
	var list struct{ Results yaml.Node }
	if yaml.Unmarshal(text, &list) != nil {
		return nil
	}
	// The older shape has them under a name.
	var named struct{ Items yaml.Node }
	if list.Results.Kind == yaml.MappingNode && list.Results.Decode(&named) == nil {
		list.Results = named.Items
	}
	if list.Results.Kind != yaml.SequenceNode {
		return nil
	}
	return list.Results.Content
}

// resultLine is the line that kpt and Porch print.
func resultLine(node *yaml.Node) string {
	var result struct {
		Message     string
		Severity    string
		ResourceRef struct {
			APIVersion string `yaml:"apiVersion"`
			Kind       string
			Namespace  string
			Name       string
		} `yaml:"resourceRef"`
		Field struct{ Path string }
	}
	if node.Decode(&result) != nil && result.Message == "" {
		text, _ := yaml.Marshal(node) // it was just parsed
		result.Message = string(text)
	}
	ref := result.ResourceRef
	parts := slices.DeleteFunc([]string{ref.APIVersion, ref.Kind, ref.Namespace, ref.Name}, func(p string) bool { return p == "" })
	about := strings.TrimSpace(fmt.Sprintf("[%s] %s", cmp.Or(result.Severity, "info"), strings.Join(parts, "/")))
	line := strings.TrimSpace(about+" "+result.Field.Path) + ": " + result.Message
	return strings.Join(strings.Fields(string(Clip([]byte(line), maxResultLine))), " ")
}

func leftOut(count int) string {
	return fmt.Sprintf("%d more results were left out, past the limit of %d KiB", count, maxResults>>10)
}

// resultLines returns a line for each result, each after a line break. Past the limit it leaves out whole lines.
func resultLines(out []byte) string {
	var text strings.Builder
	results := resultsOf(out)
	for i, result := range results {
		line := resultLine(result)
		if text.Len()+len(line) > maxResults {
			return text.String() + "\n" + leftOut(len(results)-i)
		}
		text.WriteString("\n" + line)
	}
	return text.String()
}

// resultsDetail returns a ResourceList with as many of the results as fit, or nil.
func resultsDetail(out []byte) []byte {
	results := resultsOf(out)
	if len(results) == 0 {
		return nil
	}
	list := []byte("apiVersion: config.kubernetes.io/v1\nkind: ResourceList\nitems: []\nresults:\n")
	for i, result := range results {
		item, err := yaml.Marshal([]*yaml.Node{result})
		if err != nil || len(list)+len(item) > maxResults {
			return fmt.Appendf(list, "- {severity: warning, message: %q}\n", leftOut(len(results)-i))
		}
		list = append(list, item...)
	}
	return list
}
