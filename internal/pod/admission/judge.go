package admission

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/merge"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// A Verdict is what Judge finds in a pod.
type Verdict struct {
	// Findings are the pod's departures from the contract.
	Findings templating.Findings
	// Exemptions are the ways in which its isolation is loosened. They do not get a pod refused.
	Exemptions []Exemption
	// Refusal says why the pod must get no call. It is nil for a sound evaluator.
	Refusal error
}

// Isolation sums up the Exemptions in a word: "full" or "loosened".
func (v Verdict) Isolation() string {
	if len(v.Exemptions) > 0 {
		return "loosened"
	}
	return "full"
}

// Judge reads a pod as admission has left it. Only the pod's spec decides the verdict.
func Judge(pod *corev1.Pod) Verdict {
	verdict := Verdict{Findings: templating.Check(pod), Exemptions: attribute(pod, inspect(pod))}
	if len(verdict.Findings) > 0 {
		verdict.Refusal = fmt.Errorf("another webhook changed the pod after fnrunner's, or that webhook was not called: %w",
			verdict.Findings)
	} else if unlisted := podspec.UnlistedMounts(pod); len(unlisted) > 0 {
		verdict.Refusal = fmt.Errorf("another webhook mounted %s after fnrunner's, and the wrapper would reset that mount "+
			"after each call; list it in the variable %s", strings.Join(unlisted, " and "), evaluator.EnvKeepMounts)
	}
	return verdict
}

// Validate returns why a pod is refused, once every mutating webhook has seen it.
func Validate(pod *corev1.Pod, in Inputs) error {
	if err := in.checkImage(pod); err != nil {
		return err
	}
	if err := in.checkSuppliedCode(pod); err != nil {
		return err
	}
	verdict := Judge(pod)
	// A creator that fills in its own pod must get it back to see another webhook's mount. It sends that pod no call,
	// and creates it again with the mount listed. In an enforcing namespace, that mount is one of the Violations.
	if isPrebuilt := !hasEvaluatorLabel(pod) && pod.Labels[podspec.HashLabel] != ""; isPrebuilt && len(verdict.Findings) == 0 {
		return nil
	}
	return verdict.Refusal
}

// MissedWebhook reports whether a pod has the evaluator label, and was created without being filled in.
func MissedWebhook(pod *corev1.Pod) bool {
	return hasEvaluatorLabel(pod) && len(templating.Check(pod)) > 0
}

// MissedWebhookCause and MissedWebhookRemedy describe a pod for which MissedWebhook holds.
const (
	MissedWebhookCause  = "it has the label, but the fnrunner webhook did not see it when it was created"
	MissedWebhookRemedy = "recreate it once the webhook is installed, outside kube-system and fnrunner-system"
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
