package evaluator_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/grpc/status"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
)

func TestResultsReachPorchALineEach(t *testing.T) {
	const result = "- message: |\n    too\n    few\n  severity: error\n  field: {path: spec.replicas}\n" +
		"  resourceRef: {apiVersion: apps/v1, kind: Deployment, namespace: n, name: d%03d}\n"
	const line = "\n[error] apps/v1/Deployment/n/d%03d spec.replicas: too few"
	for count, fit := range map[int]int{50: 50, 500: 215} {
		stdout := "kind: ResourceList\nitems: []\nresults:\n"
		want := `failed to evaluate function "fn": exit code 1`
		for i := range count {
			stdout += fmt.Sprintf(result, i)
			if i < fit {
				want += fmt.Sprintf(line, i)
			}
		}
		if fit < count {
			want += fmt.Sprintf("\n%d more results were left out, past the limit of 12 KiB", count-fit)
		}
		_, err := evaluator.Outcome{Stdout: []byte(stdout), ExitCode: 1}.Reply("fn", nil, 1<<20)
		err = evaluator.ToStatus(err)
		if got := status.Convert(err).Message(); got != want {
			t.Errorf("got %s\nwant %s", got, want)
		}
		restored, _ := errors.AsType[*evaluator.Error](evaluator.FromStatus(err))
		details := string(restored.Outcome.Stdout)
		if !strings.Contains(details, "d049") || strings.Contains(details, "left out") != (fit < count) {
			t.Errorf("the details are %s", details)
		}
	}
}
