package cluster

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/install"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

// printLosses shows the operator's own objects in the namespaces that are about to be deleted. It prints ConfigMaps and
// PodTemplates as documents that kubectl can apply again. It only names other objects, which may hold credentials.
func printLosses(ctx context.Context, env *cli.Env, target install.Cluster, deleted []*unstructured.Unstructured) error {
	objects, err := target.OperatorsObjects(ctx, deleted)
	if err != nil {
		return err
	}
	for _, object := range objects {
		if object.GetKind() != "ConfigMap" && object.GetKind() != "PodTemplate" {
			env.Console.Warn(install.Describe(object) + " is not fnrunner's, and is deleted with its namespace")
			continue
		}
		for _, field := range []string{"creationTimestamp", "generation", "managedFields", "resourceVersion", "uid"} {
			unstructured.RemoveNestedField(object.Object, "metadata", field)
		}
		unstructured.RemoveNestedField(object.Object, "metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration")
		text, err := yaml.Marshal(object.Object)
		if err != nil {
			return err
		}
		const heading = "# This object is deleted with its namespace. Keep this copy, to apply it again."
		if _, err := fmt.Fprintf(env.Out, "%s\n%s---\n", heading, text); err != nil {
			return err
		}
	}
	return nil
}
