package evaluator_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"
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
		_, err := evaluator.Outcome{Stdout: []byte(stdout), ExitCode: 1}.Reply("fn", 1<<20)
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

func TestParseResults(t *testing.T) {
	type results = []evaluator.Result
	for name, c := range map[string]struct {
		text string
		want results
	}{
		"none": {text: "[null, {}, {name: fn}, {name: fn, items: []}]"},
		"every field": {
			text: `[{message: m, severity: info, resourceRef: {apiVersion: v1, kind: K, name: n, namespace: s}, tags: {a: 1},
				field: {path: p, currentValue: [1], proposedValue: 2}, file: {path: f, index: 0}}]`,
			want: results{{
				Message:     "m",
				Severity:    "info",
				ResourceRef: evaluator.ResourceRef{APIVersion: "v1", Kind: "K", Name: "n", Namespace: "s"},
				Field:       evaluator.Field{Path: "p", CurrentValue: "[1]", ProposedValue: "2"},
				File:        evaluator.FileRef{Path: "f", HasIndex: true},
				Tags:        map[string]string{"a": "1"},
			}},
		},
		"the older shape": {
			text: "{name: fn, items: [{message: m, resourceRef: {metadata: {name: n}}, field: {suggestedValue: v}}]}",
			want: results{{Message: "m", ResourceRef: evaluator.ResourceRef{Name: "n"}, Field: evaluator.Field{ProposedValue: "v"}}},
		},
		"a severity beside a name": {text: "[{name: fn, severity: error}]", want: results{{Severity: "error"}}},
		"a severity beside items": {
			text: "{severity: error, items: [{message: m}]}",
			want: results{{Severity: "error"}, {Message: "m"}},
		},
		"aliases and merges": {
			text: "[&a {severity: error}, *a, {<<: *a, message: m}, {<<: [*a], severity: info}, {<<: [*a]}]",
			want: results{
				{Severity: "error"}, {Severity: "error"}, {Severity: "error", Message: "m"}, {Severity: "info"}, {Severity: "error"},
			},
		},
		"unknown keys":     {text: "[{name: n, level: error}]", want: results{{Message: "{name: n, level: error}"}}},
		"capitals":         {text: "[{Message: m, Severity: error}]", want: results{{Message: "m", Severity: "error"}}},
		"empty references": {text: `[{message: m, field: {}, file: {path: ""}, resourceRef: {metadata: {name: }}}]`, want: results{{Message: "m"}}},
		"wrong shapes": {
			text: "[{message: m, field: spec.a}, {message: m, file: {name: f}}, {message: m, resourceRef: [a]}]",
			want: results{
				{Message: `m (the result's field is "spec.a", but must have the form {path: PATH})`},
				{Message: `m (the result's file is "{name: f}", but must have the form {path: PATH, index: NUMBER})`},
				{Message: `m (the result's resourceRef is "[a]", but must have the form {kind: KIND, name: NAME})`},
			},
		},
		"wrong shapes inside": {
			text: "[{message: m, field: {path: [a]}}, {message: m, file: {path: f, index: zero}}, {message: m, tags: [x]}]",
			want: results{
				{Message: `m (the result's field is "{path: [a]}", but must have the form {path: PATH})`},
				{
					Message: `m (the result's file is "{path: f, index: zero}", but must have the form {path: PATH, index: NUMBER})`,
					File:    evaluator.FileRef{Path: "f"},
				},
				{Message: `m (the result's tags is "[x]", but must have the form {KEY: VALUE})`},
			},
		},
		"only text": {text: "it failed", want: results{{Message: "it failed"}}},
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(c.want, parseResults(t, c.text)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func parseResults(t *testing.T, text string) []evaluator.Result {
	var doc yaml.Node
	if err := yaml.Unmarshal([]byte(strings.ReplaceAll(text, "\t", " ")), &doc); err != nil {
		t.Fatal(err)
	}
	return evaluator.ParseResults(doc.Content[0])
}

func TestOnlyKnownSeveritiesPass(t *testing.T) {
	type verdict struct{ isFinding, isError bool }
	for want, severities := range map[verdict][]string{
		{}:                               {"", "null", `""`, "info", "INFO"},
		{isFinding: true}:                {"warning", "Warning", "warn"},
		{isFinding: true, isError: true}: {"error", "ERROR", "critical", "high", "err", `" "`, "0", "false", "[info]", "{level: info}"},
	} {
		for _, severity := range severities {
			result := parseResults(t, "message: m\nseverity: "+severity)[0]
			if got := (verdict{isFinding: result.IsFinding(), isError: result.IsError()}); got != want {
				t.Errorf("severity %s: got %+v, want %+v", severity, got, want)
			}
		}
	}
}
