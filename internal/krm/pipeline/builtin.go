package pipeline

import (
	"os"
	"path"
	"slices"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

const (
	packageContextImage = "builtins/gen-pkg-context"
	packageContextName  = "kptfile.kpt.dev"
)

// generateContexts is kpt's built-in gen-pkg-context, which gives each package a ConfigMap with the package's name.
// It edits a ConfigMap that exists already, since users keep keys of their own there.
func generateContexts(resources []*krm.Resource) []krm.Item {
	output := make([]krm.Item, len(resources))
	existing := map[string]int{}
	for i, r := range resources {
		output[i] = krm.Item{Resource: r, From: i}
		if r.Text("kind") == "ConfigMap" && r.Text("metadata", "name") == packageContextName {
			existing[path.Dir(r.File())] = i
		}
	}
	for _, r := range resources {
		if r.Text("kind") != krm.Kptfile || r.Text("apiVersion") != "kpt.dev/v1" {
			continue
		}
		name := yamlnode.String(r.Text("metadata", "name"))
		if i, ok := existing[path.Dir(r.File())]; ok {
			output[i].Resource = resources[i].With(yamlnode.Set(resources[i].Node, name, "data", "name"))
			continue
		}
		context := ConfigMap("ConfigMap", nil)
		context = yamlnode.Set(context, yamlnode.String(packageContextName), "metadata", "name")
		context = yamlnode.Set(context, yamlnode.String("true"), "metadata", "annotations", krm.LocalConfigKey)
		context = yamlnode.Set(context, name, "data", "name")
		file := path.Join(path.Dir(r.Path), "package-context.yaml")
		output = append(output, krm.Item{Resource: krm.NewResource(context, r.Package, file), From: -1})
	}
	return output
}

// addAttribution annotates Config Connector resources to say that they have been through a function, as kpt does.
func addAttribution(resources []*krm.Resource) []*krm.Resource {
	const key = "cnrm.cloud.google.com/blueprint"
	if os.Getenv("KRM_DISABLE_ATTRIBUTION") != "" {
		return resources
	}
	for i, r := range resources {
		if !strings.Contains(r.Text("apiVersion"), ".cnrm.") {
			continue
		}
		marks := strings.FieldsFunc(r.Text("metadata", "annotations", key), func(c rune) bool { return c == ',' })
		at := slices.IndexFunc(marks, func(mark string) bool {
			return strings.HasPrefix(mark, "krm-") || strings.HasPrefix(mark, "kpt-")
		})
		if at < 0 {
			marks = append(marks, "krm-fn")
		} else if !strings.Contains(marks[at], "-fn") { // kpt orders the suffixes as -pkg-fn-live
			marks[at] = strings.Replace(marks[at]+"-fn", "-live-fn", "-fn-live", 1)
		}
		value := yamlnode.String(strings.Join(marks, ","))
		resources[i] = r.With(yamlnode.Set(r.Node, value, "metadata", "annotations", key))
	}
	return resources
}
