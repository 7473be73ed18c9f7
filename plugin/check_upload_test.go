//go:build unix

package plugin_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/testcluster"
)

func TestAnUploadStopsAtTheFirstDenial(t *testing.T) {
	w := enterCluster(t, files{"pkg/a.yaml": thing("A", "a", "")})
	w.registry.Push("fn:v1.0.0", "cat")
	name := w.node.Namespace
	api := w.node.Client.AdmissionregistrationV1().RESTClient()
	for resource, object := range map[string]string{
		"validatingadmissionpolicies": `kind: ValidatingAdmissionPolicy, spec: {
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CONNECT], resources: [pods/attach]}]},
  validations: [{expression: "request.namespace != '%[1]s'", message: no attaching}]}`,
		"validatingadmissionpolicybindings": "kind: ValidatingAdmissionPolicyBinding, spec: {policyName: %[1]s, validationActions: [Deny]}",
	} {
		body, err := yaml.YAMLToJSON(fmt.Appendf(nil, "{apiVersion: admissionregistration.k8s.io/v1, metadata: {name: %[1]s}, "+object+"}", name))
		w.must(err)
		w.must(api.Post().Resource(resource).Body(body).Do(t.Context()).Error())
		t.Cleanup(func() { w.must(api.Delete().Resource(resource).Name(name).Do(context.Background()).Error()) })
	}
	// A pod with no node cannot be attached to, but admission comes first.
	testcluster.Await(t, "the policy to apply", func() bool {
		err := w.node.Client.CoreV1().RESTClient().Post().Namespace(name).Resource("pods").Name("any").SubResource("attach").
			Do(t.Context()).Error()
		return strings.Contains(fmt.Sprint(err), "no attaching")
	})

	_, stderr := w.run(1, "eval", "pkg", "-i", "fn:v1.0.0", "-v=4")
	denials := 0
	for line := range strings.Lines(stderr) {
		if strings.Contains(line, "Uploading the wrapper failed") && strings.Contains(line, "no attaching") {
			denials++
		}
	}
	equal(t, denials, 1)
	w.says(1, "to upload the wrapper: ", "eval", "pkg", "-i", "fn:v1.0.0")
}
