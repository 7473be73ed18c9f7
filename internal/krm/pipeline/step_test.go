package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// A fakeFunction is a Runtime in which every image is this function.
type fakeFunction func(evaluator.Call) (evaluator.Outcome, error)

func (f fakeFunction) Evaluate(_ context.Context, call evaluator.Call) (evaluator.Outcome, error) {
	return f(call)
}

func (fakeFunction) Resolve(fn pipeline.Function, config *yaml.Node, _ string) (string, *yaml.Node, error) {
	return fn.Image, config, nil
}

func (fakeFunction) ConnectEarly(context.Context, pipeline.Function) {}

func (f fakeFunction) Open(_ context.Context, fn pipeline.Function, _ *yaml.Node) (evaluator.Evaluator, string, error) {
	return f, fn.Image, nil
}

const twoResources = "apiVersion: v1\nkind: A\nmetadata:\n  name: a\n  labels: {tier: web}\n---\n" +
	"apiVersion: v1\nkind: B\nmetadata:\n  name: b\n  annotations: {owner: me}\n"

// runStep runs a step over twoResources on a fake clock, and returns what it printed and the resources that are left.
func runStep(t *testing.T, step pipeline.Step) (progress, left string, err error) {
	synctest.Test(t, func(t *testing.T) {
		resources, readErr := krm.ReadStream(strings.NewReader(twoResources))
		step.Image = "fn"
		if err := errors.Join(readErr, step.Prepare(t.Context())); err != nil {
			t.Fatal(err)
		}
		var printed strings.Builder
		resources, _, err = step.Run(t.Context(), resources, &printed)
		progress = printed.String()
		for _, r := range resources {
			left += r.Text("metadata", "name")
		}
	})
	return progress, left, err
}

func TestAStepJudgesAndPrintsItsOutcome(t *testing.T) {
	const running = "[RUNNING] \"fn\"\n"
	const failed = running + "[FAIL] \"fn\" in 0s\n"
	const rule = "A function must write only a ResourceList to stdout, and its logs to stderr"
	const list = "kind: ResourceList\nitems: []\n"
	remedies := problem.Remedies{
		problem.OutOfMemory: "add memory", problem.ReadOnlyRoot: "allow it", problem.FailingResult: "fix it",
	}
	for name, c := range map[string]struct {
		out           evaluator.Outcome
		err           error
		want, wantErr string
	}{
		"out of memory": {
			out:     evaluator.Outcome{ExitCode: 137, OutOfMemory: true},
			want:    failed + "  Exit code: 137\n",
			wantErr: "the function ran out of memory; add memory",
		},
		"an error with stderr": {
			err:     &evaluator.Error{Err: errors.New("too slow"), Outcome: evaluator.Outcome{Stderr: []byte("half\n")}},
			want:    failed + "  Stderr:\n    half\n",
			wantErr: "too slow",
		},
		"a read-only root": {
			out: evaluator.Outcome{ExitCode: 1, Stderr: []byte("no" + evaluator.ReadOnlyRootNote)},
			want: failed + "  Stderr:\n    no\n    " + evaluator.ReadOnlyRootNote[1:] +
				"  Exit code: 1\n  Note: the function's root filesystem is read-only; allow it.\n",
			wantErr: "a function failed",
		},
		"an error result": {
			out: evaluator.Outcome{Stdout: []byte(list + "results: [{message: m, severity: Error}]")},
			want: failed + "  [Results]:\n    [Error]: m\n" +
				"  The function exited with 0, but a result has the severity \"Error\"; fix it.\n",
			wantErr: "a function failed",
		},
		"null items": {
			out:     evaluator.Outcome{Stdout: []byte("kind: ResourceList\nitems: null\nfunctionConfig: {}\n")},
			want:    failed,
			wantErr: "the function's output has a null for `items`; to delete every resource it must say `items: []`",
		},
		"a stray line": {
			out:  evaluator.Outcome{Stdout: []byte("# 1\ndebug\n" + list), InputOnly: true},
			want: failed,
			wantErr: "the function's output: line 3: invalid YAML: mapping values are not allowed in this context\n" +
				"  line 2: \"debug\"\n  line 3: \"kind: ResourceList\"\n" + rule,
		},
		"a stray line that may be a secret": {
			out:     evaluator.Outcome{Stdout: []byte("hunter2\n")},
			want:    failed,
			wantErr: "the function's output is not a ResourceList\nThe output is not shown, since it may hold a secret. " + rule,
		},
	} {
		t.Run(name, func(t *testing.T) {
			function := fakeFunction(func(evaluator.Call) (evaluator.Outcome, error) { return c.out, c.err })
			progress, left, err := runStep(t, pipeline.Step{Runtime: function, Display: pipeline.Display{Remedies: remedies}})
			if diff := cmp.Diff([]string{c.want, "ab", c.wantErr}, []string{progress, left, fmt.Sprint(err)}); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestVerboseAndLiveOutput(t *testing.T) {
	function := fakeFunction(func(call evaluator.Call) (evaluator.Outcome, error) {
		time.Sleep(time.Second)
		call.OnAssigned("fn-0", "sha256:1")
		_, _ = io.WriteString(call.LiveStderr, "one\ntw")
		_, _ = io.WriteString(call.LiveStderr, "o\nthr")
		time.Sleep(2 * time.Second)
		return evaluator.Outcome{Stdout: call.Stdin, Stderr: []byte("one\ntwo\nthree\n")}, nil
	})
	progress, _, err := runStep(t, pipeline.Step{Runtime: function, Display: pipeline.Display{Verbose: true, LiveStderr: true}})
	const want = `[RUNNING] "fn"
    one
    two
[PASS] "fn" in 3s
  Pod: fn-0
  Digest: sha256:1
  Time: 1s waiting for a pod, 2s in the call, 0s on YAML
  Stderr:
    three
`
	if diff := cmp.Diff(want, progress); diff != "" || err != nil {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestAStepThatGotNoPodSpendsNoTimeInTheCall(t *testing.T) {
	function := fakeFunction(func(evaluator.Call) (evaluator.Outcome, error) {
		time.Sleep(time.Second)
		return evaluator.Outcome{}, errors.New("no room")
	})
	progress, _, _ := runStep(t, pipeline.Step{Runtime: function, Display: pipeline.Display{Verbose: true}})
	if !strings.Contains(progress, "  Time: 1s waiting for the answer, 0s on YAML\n") {
		t.Error(progress)
	}
}

func TestSelectors(t *testing.T) {
	type selectors = []pipeline.Selector
	deleteAll := fakeFunction(func(evaluator.Call) (evaluator.Outcome, error) {
		return evaluator.Outcome{Stdout: []byte("kind: ResourceList\nitems: []\n")}, nil
	})
	for name, c := range map[string]struct {
		selectors, exclude selectors
		left               string
	}{
		"a label":            {selectors: selectors{{Labels: map[string]string{"tier": "web"}}}, left: "b"},
		"another value":      {selectors: selectors{{Labels: map[string]string{"tier": "db"}}}, left: "ab"},
		"an annotation":      {selectors: selectors{{Annotations: map[string]string{"owner": "me"}}}, left: "a"},
		"an absent one":      {selectors: selectors{{Annotations: map[string]string{"owner": ""}}}, left: "ab"},
		"all fields of one":  {selectors: selectors{{Kind: "A", Name: "b"}}, left: "ab"},
		"any of several":     {selectors: selectors{{Kind: "A"}, {Name: "b"}}, left: ""},
		"an exclusion":       {selectors: selectors{{APIVersion: "v1"}}, exclude: selectors{{Kind: "A"}}, left: "a"},
		"an empty exclusion": {exclude: selectors{{}, {File: regexp.MustCompile("")}}, left: ""},
	} {
		t.Run(name, func(t *testing.T) {
			fn := pipeline.Function{Selectors: c.selectors, Exclude: c.exclude}
			if _, left, err := runStep(t, pipeline.Step{Function: fn, Runtime: deleteAll}); left != c.left || err != nil {
				t.Errorf("%q are left, with the error %v; want %q", left, err, c.left)
			}
		})
	}
}
