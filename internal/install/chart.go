package install

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"text/template"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/manifests"
)

// chartData holds the built-in objects of Helm that the chart uses.
type chartData struct {
	Values  map[string]any
	Release struct{ Service, Namespace string }
	Chart   struct{ AppVersion string }
	Files   noFiles
}

// noFiles stands for a chart's other files. The chart reads one only for a default that install never needs.
type noFiles struct{}

func (noFiles) Get(string) string { return "" }

// renderChart returns the text of each template that renders an object, by its path below templates/.
// It does not use Helm's library, which would slow the start of every command.
func renderChart(values Values) (map[string]string, error) {
	var data chartData
	data.Release.Service = "fnrunner"
	data.Release.Namespace = kube.SystemNamespace
	if err := mergeValues(values, &data.Values); err != nil {
		return nil, err
	}
	files, err := fs.Sub(manifests.Chart, "chart/templates")
	if err != nil {
		return nil, err
	}
	chart := template.New("")
	chart.Funcs(helmFunctions(chart))
	if _, err := chart.ParseFS(files, "_helpers.tpl"); err != nil {
		return nil, err
	}
	rendered := map[string]string{}
	err = fs.WalkDir(files, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(name) != ".yaml" {
			return err
		}
		if _, err := chart.ParseFS(files, name); err != nil {
			return err
		}
		text, err := execute(chart, path.Base(name), data)
		text = strings.TrimSpace(text)
		if text != "" {
			rendered[name] = text + "\n"
		}
		return err
	})
	return rendered, err
}

// mergeValues merges values over the chart's defaults, as Helm does.
func mergeValues(values Values, merged *map[string]any) error {
	text, readErr := manifests.Chart.ReadFile("chart/values.yaml")
	defaults, parseErr := yaml.YAMLToJSON(text)
	overrides, encodeErr := json.Marshal(values)
	if err := errors.Join(readErr, parseErr, encodeErr); err != nil {
		return err
	}
	both, err := jsonpatch.MergePatch(defaults, overrides)
	if err != nil {
		return err
	}
	return json.Unmarshal(both, merged)
}

func execute(chart *template.Template, name string, data any) (string, error) {
	var text strings.Builder
	err := chart.ExecuteTemplate(&text, name, data)
	return text.String(), err
}

// helmFunctions returns those of Helm's template functions that the chart uses. A test compares the result with Helm's.
func helmFunctions(chart *template.Template) template.FuncMap {
	return template.FuncMap{
		"include":   func(name string, data any) (string, error) { return execute(chart, name, data) },
		"fail":      func(message string) (string, error) { return "", errors.New(message) },
		"int":       func(number float64) int { return int(number) },
		"add1":      func(number int) int { return number + 1 },
		"trim":      strings.TrimSpace,
		"replace":   func(old, with, text string) string { return strings.ReplaceAll(text, old, with) },
		"sha256sum": func(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) },
		"nindent": func(width int, text string) string {
			return strings.ReplaceAll("\n"+text, "\n", "\n"+strings.Repeat(" ", width))
		},
		"toJson": func(value any) (string, error) {
			text, err := json.Marshal(value)
			return string(text), err
		},
		"toYaml": func(value any) (string, error) {
			text, err := yaml.Marshal(value)
			return strings.TrimSuffix(string(text), "\n"), err
		},
		"dict": func(pairs ...any) map[string]any {
			dict := map[string]any{}
			for pair := range slices.Chunk(pairs, 2) {
				dict[fmt.Sprint(pair[0])] = pair[1]
			}
			return dict
		},
	}
}
