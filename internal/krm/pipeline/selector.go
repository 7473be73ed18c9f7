package pipeline

import (
	"regexp"
	"slices"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// A Selector matches the resources that agree with all of its fields that are set.
type Selector struct {
	APIVersion  string            `json:"apiVersion,omitempty"`
	Kind        string            `json:"kind,omitempty"`
	Name        string            `json:"name,omitempty"`
	Namespace   string            `json:"namespace,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	// File is matched, unanchored, against the resource's path from the root package.
	File *regexp.Regexp `json:"resourceFileRegexp,omitempty"`
}

// IsEmpty reports whether no field is set.
func (s Selector) IsEmpty() bool {
	hasIdentity := s.APIVersion != "" || s.Kind != "" || s.Name != "" || s.Namespace != ""
	hasFile := s.File != nil && s.File.String() != ""
	return !hasIdentity && len(s.Labels) == 0 && len(s.Annotations) == 0 && !hasFile
}

func (s Selector) matches(r *krm.Resource) bool {
	for key, want := range s.Labels {
		if label := yamlnode.Get(r.Node, "metadata", "labels", key); label == nil || label.Value != want {
			return false
		}
	}
	for key, want := range s.Annotations {
		if value, ok := r.Annotation(key); !ok || value != want {
			return false
		}
	}
	if s.File != nil && !s.File.MatchString(strings.TrimPrefix(r.File(), policyDir+"/")) {
		return false
	}
	is := func(want string, keys ...string) bool { return want == "" || r.Text(keys...) == want }
	return is(s.APIVersion, "apiVersion") && is(s.Kind, "kind") &&
		is(s.Name, "metadata", "name") && is(s.Namespace, "metadata", "namespace")
}

func (f *Function) hasSelectors() bool { return len(f.Selectors) > 0 || len(f.Exclude) > 0 }

func (f *Function) selects(r *krm.Resource) bool {
	selected := len(f.Selectors) == 0 || slices.ContainsFunc(f.Selectors, func(s Selector) bool { return s.matches(r) })
	excluded := slices.ContainsFunc(f.Exclude, func(s Selector) bool { return !s.IsEmpty() && s.matches(r) })
	return selected && !excluded
}

// mergeBack replaces the resources that a function was sent, which are at positions in all, with its output.
// With keepOrder, each returns to its own position. Otherwise the positions are filled in the output's order.
func mergeBack(all []*krm.Resource, positions []int, output []krm.Item, keepOrder bool) []*krm.Resource {
	merged := slices.Clone(all)
	for _, at := range positions {
		merged[at] = nil
	}
	for i, item := range output {
		if keepOrder {
			i = item.From
		}
		// A function's copy of a resource has the same id, and finds the position taken, so it is appended.
		if i >= 0 && i < len(positions) && merged[positions[i]] == nil {
			merged[positions[i]] = item.Resource
		} else {
			merged = append(merged, item.Resource)
		}
	}
	merged = slices.DeleteFunc(merged, func(r *krm.Resource) bool { return r == nil })
	krm.Number(merged)
	return merged
}
