package admission

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/merge"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// An Exemption is one way in which a pod allows more than the default isolation does.
type Exemption struct {
	What string `json:"what"`
	// By is the template layer, or other source, that asked for it. It comes from an annotation, so no rule relies on it.
	By string `json:"by"`
}

// A finding is an exemption, with what is needed to enforce a rule about it.
type finding struct {
	what string
	// field is a part of the path of the field that causes it.
	field string
	// evidence holds the values that cause it. Two findings allow the same thing if what and evidence are equal.
	evidence string
	// isTolerated is set for an exemption that an enforcing namespace admits.
	isTolerated bool
}

// An inspection collects the findings about one pod. Each of the files check_*.go adds those of one kind.
type inspection struct {
	pod   *corev1.Pod
	fn    *corev1.Container
	found []finding
}

// inspect returns nil for a pod that is fully isolated, or that has no function container.
func inspect(pod *corev1.Pod) []finding {
	in := &inspection{pod: pod, fn: templating.Function(pod)}
	if in.fn == nil {
		return nil
	}
	in.checkPrivileges()
	in.checkWrapperSettings()
	in.checkMounts()
	in.checkVariables(in.fn, theFunction)
	in.checkOtherContainers()
	in.checkUnknownFields()
	return in.found
}

const theFunction = "the function"

// add records a finding if it applies. The values are its evidence, and may be any of the API's types.
func (in *inspection) add(applies bool, what, field string, values ...any) {
	if applies {
		in.found = append(in.found, finding{what: what, field: field, evidence: evidenceOf(values)})
	}
}

// defaultedFields are those that the API server, or an admission plugin, fills in within a container or a volume.
// They differ between a template and the pod that was made from it, and give a function nothing.
var defaultedFields = []string{
	"apiVersion", "defaultMode", "divisor", "expirationSeconds", "failureThreshold", "imagePullPolicy", "periodSeconds",
	"protocol", "pullPolicy", "requests", "limits", "scheme", "successThreshold", "terminationMessagePath",
	"terminationMessagePolicy", "timeoutSeconds", "volumeMode",
}

// evidenceOf returns values as JSON, without what the API server may have added to them.
func evidenceOf(values []any) string {
	var decoded any
	text, _ := json.Marshal(values) // The API's types always encode, and what was encoded always decodes.
	_ = json.Unmarshal(text, &decoded)
	dropDefaulted(decoded)
	text, _ = json.Marshal(decoded)
	return string(text)
}

func dropDefaulted(value any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			dropDefaulted(item)
		}
	case merge.Object:
		maps.DeleteFunc(value, func(name string, field any) bool {
			return slices.Contains(defaultedFields, name) || field == nil || field == ""
		})
		if get, isProbe := value["httpGet"].(merge.Object); isProbe && get["path"] == "/" {
			delete(get, "path")
		}
		for _, field := range value {
			dropDefaulted(field)
		}
	}
}

// attribute gives each finding to the last source that set its field.
func attribute(pod *corev1.Pod, found []finding) []Exemption {
	if len(found) == 0 {
		return nil
	}
	origins := podspec.Origins(pod)
	var exemptions []Exemption
	for _, f := range found {
		by := "the pod's author"
		if podspec.IsManaged(pod) {
			by = podspec.SettingsSource
		}
		for _, origin := range origins {
			setsField := slices.ContainsFunc(origin.Fields, func(path string) bool {
				return strings.Contains(strings.ToLower(path), strings.ToLower(f.field))
			})
			if setsField && !strings.HasPrefix(origin.Source, webhookSource) {
				by = origin.Source
			}
		}
		exemptions = append(exemptions, Exemption{What: f.what, By: by})
	}
	return exemptions
}

// Grants returns what a pod's function is given beyond the default isolation.
func Grants(pod *corev1.Pod) []string {
	var grants []string
	for _, f := range inspect(pod) {
		if f.what != openToCallers {
			grants = append(grants, f.what)
		}
	}
	return grants
}
