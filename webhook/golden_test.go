package webhook

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	admissionv1 "k8s.io/api/admission/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
)

var update = flag.Bool("update", false, "rewrite the .after.yaml files in testdata")

// Each NAME.before.yaml is a pod as the API server sends it, and NAME.after.yaml is that pod admitted, or why it is refused.
func TestPodsBeforeAndAfterAdmission(t *testing.T) {
	for _, before := range must(filepath.Glob("testdata/*.before.yaml")) {
		t.Run(filepath.Base(before), func(t *testing.T) {
			pod := must(yaml.YAMLToJSON(must(os.ReadFile(before))))
			var got []byte
			if admitted := admit(t, pod); admitted != nil {
				got = must(yaml.JSONToYAML(admitted))
			} else {
				refusal := review(admission.Admit, admissionv1.Create, pod).Result.Message
				got = must(yaml.Marshal(map[string]string{"refused": refusal}))
			}
			after := strings.Replace(before, ".before.", ".after.", 1)
			if *update {
				must(0, os.WriteFile(after, got, 0o644))
			}
			if diff := cmp.Diff(string(must(os.ReadFile(after))), string(got)); diff != "" {
				t.Errorf("%s (-want +got); if that is meant, run with -update:\n%s", after, diff)
			}
		})
	}
}
