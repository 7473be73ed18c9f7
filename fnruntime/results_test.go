//go:build unix

package fnruntime

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/kustomize/kyaml/yaml"
)

func TestResultsReachTheCaller(t *testing.T) {
	// The function runs the script in its input, so that one pod serves every case.
	const shell = `in=$(cat); eval "$(echo "$in" | sed -n 's/.*run=\(.*\)=end.*/\1/p')"`
	const echo = `echo "$in"; `
	results := func(severity string) string {
		return echo + fmt.Sprintf(`echo results:; echo "- {message: why, severity: %s}"`, severity)
	}
	type outcome struct {
		Resources int
		Results   []Result
		Warnings  []string
		// InError holds the results of a *ResultsError.
		InError  []Result
		ExitCode int
		Err      string
	}
	why := func(severity string) []Result { return []Result{{Message: "why", Severity: severity}} }
	failure := func(severity string) outcome {
		text := "the function reported an error:\n[" + severity + "]: why"
		return outcome{Results: why(severity), InError: why(severity), Err: text}
	}
	f := newFixture(t)
	f.registry.Push("shell:v1.0.0", shell)
	var warnings []string
	function := f.function("shell:v1.0.0", Options{Warn: func(message string) { warnings = append(warnings, message) }})

	for name, c := range map[string]struct {
		script string
		want   outcome
	}{
		"no results":  {script: echo, want: outcome{Resources: 1}},
		"info":        {script: results("info"), want: outcome{Resources: 1, Results: why("info")}},
		"no severity": {script: results(""), want: outcome{Resources: 1, Results: why("")}},
		"a warning": {
			script: results("warning"),
			want:   outcome{Resources: 1, Results: why("warning"), Warnings: []string{"shell:v1.0.0: [warning]: why"}},
		},
		"an error":             {script: results("error"), want: failure("error")},
		"an error in capitals": {script: results("ERROR"), want: failure("ERROR")},
		"an unknown severity":  {script: results("critical"), want: failure("critical")},
		"an exit code and results": {
			script: results("info") + "; exit 3",
			want:   outcome{Results: why("info"), InError: why("info"), ExitCode: 3, Err: "the function exited with code 3\n[info]: why"},
		},
		"an exit code and no YAML": {
			script: `echo "{"; exit 3`,
			want:   outcome{ExitCode: 3, Err: "the function exited with code 3"},
		},
		"no items": {
			script: `echo "{apiVersion: config.kubernetes.io/v1, kind: ResourceList}"`,
			want:   outcome{Err: "the function wrote no resources: its ResourceList has no items field"},
		},
		"null": {script: "echo null", want: outcome{Err: "the function wrote no resources"}},
	} {
		t.Run(name, func(t *testing.T) {
			input := func() []*yaml.RNode {
				const resource = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a # run=%s=end\n"
				return []*yaml.RNode{yaml.MustParse(fmt.Sprintf(resource, c.script))}
			}
			warnings = nil
			var got outcome
			_, got.Results, _ = function.Apply(t.Context(), input(), nil)
			resources, err := function.Filter(t.Context(), nil).Filter(input())
			got.Warnings = warnings
			if err == nil {
				got.Resources = len(resources)
			} else {
				got.Err = err.Error()
			}
			if failed, ok := errors.AsType[*ResultsError](err); ok {
				got.InError = failed.Results
			}
			if exit, ok := errors.AsType[*ExitError](err); ok {
				got.ExitCode = exit.Code
			}
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestAParseErrorQuotesNoOutput(t *testing.T) {
	f := newFixture(t)
	f.registry.Push("f:v1.0.0", "echo 'password: *hunter2'")
	_, _, err := f.function("f:v1.0.0", Options{}).Apply(t.Context(), nil, nil)
	if err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}
