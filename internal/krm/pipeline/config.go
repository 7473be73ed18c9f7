package pipeline

import (
	"fmt"
	"maps"
	"path"
	"path/filepath"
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

// useConfigPath sets the step's config to the one resource in the file that its configPath names.
func (s *Step) useConfigPath(p *pkg) error {
	written := s.ConfigPath
	s.ConfigPath = path.Clean(filepath.ToSlash(written))
	configs := inFile(p.resources, p.dir, s.ConfigPath)
	if language := scriptLanguages[path.Ext(s.ConfigPath)]; len(configs) == 0 && language != "" {
		return fmt.Errorf("configPath must name a KRM resource, and %q is a script; name it in the function config:\n"+
			"  - image: %s\n    configMap:\n      sourceFile: %s", written, scriptRegistry+language, written)
	}
	if len(configs) == 0 {
		return fmt.Errorf("functionConfig must exist in the current package: "+
			"%q is missing, holds no resource, or is listed in .krmignore or in a subpackage", written)
	}
	if len(configs) > 1 {
		return fmt.Errorf("functionConfig %q must not contain more than one config, got %d", written, len(configs))
	}
	s.Config = configs[0].Node
	// As in kpt, new resources go into the config's directory, or into its parent if it is called "functions".
	s.exchange.Dir = path.Dir(s.ConfigPath)
	if path.Base(s.exchange.Dir) == "functions" {
		s.exchange.Dir = path.Dir(s.exchange.Dir)
	}
	return nil
}

// scriptLanguages maps the extension of a script's file to its language.
var scriptLanguages = map[string]string{".py": "python", ".js": "node", ".mjs": "node", ".cjs": "node"}

// refreshConfig reads the function config from the package again, since an earlier step may have edited or created it.
func (s *Step) refreshConfig(all []*krm.Resource) error {
	if s.ConfigRef != nil {
		var err error
		s.Config, err = s.ConfigRef.resolve(all, s.home)
		// A chart's pipeline may name one of the chart's manifests. That never takes the place of a resource of its own.
		if s.inPolicy && len(s.ConfigRef.matches(all, s.home)) == 0 && len(s.ConfigRef.matches(all, "")) > 0 {
			s.Config, err = s.ConfigRef.resolve(all, "")
		}
		return err
	}
	if i := slices.IndexFunc(all, s.isOwnConfig); i >= 0 && s.exchange.InPackage {
		s.Config = all[i].Node
	}
	return nil
}
