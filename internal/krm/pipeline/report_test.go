package pipeline

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
)

func TestResultsFileReadsBackTheSame(t *testing.T) {
	var reports []Report
	for _, text := range []string{
		"plain", "", "two\nlines", " indented\n\n  more\n\n", "a\n---\n...\n", "a\r\nb\u2028c\n", "# no: yes",
	} {
		result := krm.Result{Result: evaluator.Result{Message: text, Field: evaluator.Field{Path: text}}}
		reports = append(reports, Report{Image: "fn", Stderr: text, ExitCode: 3, Results: []krm.Result{result, result}})
	}
	text, err := encodeResults(reports, true)
	var got struct {
		ExitCode int
		Items    []Report
	}
	if err == nil {
		err = yaml.Unmarshal(text, &got)
	}
	if diff := cmp.Diff(reports, got.Items, cmp.AllowUnexported(Report{})); diff != "" || got.ExitCode != 1 || err != nil {
		t.Errorf("%v\n%s\n%s", err, diff, text)
	}
}
