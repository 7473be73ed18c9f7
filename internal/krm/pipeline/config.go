package pipeline

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// A ConfigRef names a resource of the step's package as its function config.
type ConfigRef struct {
	APIVersion string `json:"apiVersion,omitempty"`
	Kind       string `json:"kind"`
	Name       string `json:"name"`
	Namespace  string `json:"namespace,omitempty"`
}

// matches returns the resources of a package that the reference fits.
func (c ConfigRef) matches(resources []*krm.Resource, pkg string) []*krm.Resource {
	selector := Selector{APIVersion: c.APIVersion, Kind: c.Kind, Name: c.Name, Namespace: c.Namespace}
	var found []*krm.Resource
	for _, r := range resources {
		if r.Package == pkg && !r.Ignored && selector.matches(r) {
			found = append(found, r)
		}
	}
	return found
}

// resolve returns the one resource of a package that the reference names.
func (c ConfigRef) resolve(resources []*krm.Resource, pkg string) (*yaml.Node, error) {
	found := c.matches(resources, pkg)
	var files []string
	for _, r := range found {
		files = append(files, r.Path)
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("configRef %s matches no resource; it must be in the step's own package, "+
			"and not in a subpackage or .krmignore", c)
	}
	if len(files) > 1 {
		return nil, fmt.Errorf("configRef %s matches %d resources, in %s; tell them apart with apiVersion or namespace",
			c, len(files), strings.Join(files, ", "))
	}
	return found[0].Node, nil
}

func (c ConfigRef) String() string {
	parts := []string{c.APIVersion, c.Kind, c.Namespace, c.Name}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "/")
}

// ConfigMap returns a function config of the given kind, with the keys and values as strings under data.
func ConfigMap(kind string, data map[string]string) *yaml.Node {
	values := yamlnode.Mapping()
	for _, key := range slices.Sorted(maps.Keys(data)) {
		values.Content = append(values.Content, yamlnode.String(key), yamlnode.String(data[key]))
	}
	config := yamlnode.Set(nil, yamlnode.String("v1"), "apiVersion")
	config = yamlnode.Set(config, yamlnode.String(kind), "kind")
	config = yamlnode.Set(config, yamlnode.String("function-input"), "metadata", "name")
	return yamlnode.Set(config, values, "data")
}
