package pipeline

import (
	"cmp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamledit"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// A condition is an entry of a Kptfile's status.conditions.
type condition struct {
	Type    string `json:"type"`
	Status  string `json:"status"`
	Reason  string `json:"reason"`
	Message string `json:"message,omitempty"`
}

// A renderStatus is a Kptfile's status.renderStatus.
type renderStatus struct {
	MutationSteps   []Report `json:"mutationSteps,omitempty"`
	ValidationSteps []Report `json:"validationSteps,omitempty"`
	ErrorSummary    string   `json:"errorSummary,omitempty"`
}

// rootKptfile returns the index of the root package's Kptfile, or -1.
func rootKptfile(resources []*krm.Resource) int {
	return slices.IndexFunc(resources, func(r *krm.Resource) bool { return r.File() == krm.Kptfile })
}

// items returns a copy of the list at a path of keys.
func items(n *yaml.Node, keys ...string) []*yaml.Node {
	n = yamlnode.Get(n, keys...)
	if n == nil || n.Kind != yaml.SequenceNode {
		return nil
	}
	return slices.Clone(n.Content)
}

func isRendered(condition *yaml.Node) bool { return yamlnode.Text(condition, "type") == "Rendered" }

// HasStatus reports whether the root Kptfile has a Rendered condition, which every render must then update.
func HasStatus(resources []*krm.Resource) bool {
	i := rootKptfile(resources)
	return i >= 0 && slices.ContainsFunc(items(resources[i].Node, "status", "conditions"), isRendered)
}

// WithStatus returns the resources with the outcome of a render in the root Kptfile's status.
func WithStatus(resources []*krm.Resource, reports []Report, failure error) ([]*krm.Resource, error) {
	i := rootKptfile(resources)
	if i < 0 {
		return resources, nil
	}
	status := summarize(reports)
	rendered := condition{Type: "Rendered", Status: "True", Reason: "RenderSuccess"}
	if failure != nil {
		rendered.Status = "False"
		rendered.Reason = "RenderFailed"
		rendered.Message = cmp.Or(status.ErrorSummary, failure.Error())
	}
	conditionNode, err := yamledit.FromValue(rendered)
	if err != nil {
		return nil, err
	}
	statusNode, err := yamledit.FromValue(status)
	if err != nil {
		return nil, err
	}
	if len(status.MutationSteps)+len(status.ValidationSteps) == 0 {
		statusNode = nil
	}
	file := resources[i].Node
	conditions := items(file, "status", "conditions")
	if at := slices.IndexFunc(conditions, isRendered); at >= 0 {
		conditions[at] = conditionNode
	} else {
		conditions = append(conditions, conditionNode)
	}
	file = yamlnode.Set(file, yamlnode.Sequence(conditions...), "status", "conditions")
	file = yamlnode.Set(file, statusNode, "status", "renderStatus")
	resources = slices.Clone(resources)
	resources[i] = resources[i].With(file)
	return resources, nil
}

func summarize(reports []Report) (status renderStatus) {
	var failures []string
	for _, r := range reports {
		for _, result := range r.Results {
			if result.IsError() {
				r.ErrorResults = append(r.ErrorResults, result)
			}
		}
		if r.Failed() {
			failures = append(failures, cmp.Or(r.Name, r.Image, r.Exec)+": "+r.Cause())
			r.ExitCode = cmp.Or(r.ExitCode, 1)
		}
		switch {
		case r.inPolicy: // the status must be the same with and without a policy that passes
		case r.validator:
			status.ValidationSteps = append(status.ValidationSteps, r)
		default:
			status.MutationSteps = append(status.MutationSteps, r)
		}
	}
	status.ErrorSummary = strings.Join(failures, "\n")
	return status
}
