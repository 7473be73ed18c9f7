package pipeline_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/pipeline"
)

// A stamp appends its name to each trail, and fails if that is in failing.
type stamp struct {
	name    string
	failing []string
	// meet, if set, holds "a" up until "c" has begun.
	meet chan struct{}
}

func (s stamp) Open(_ context.Context, fn pipeline.Function) (evaluator.Evaluator, string, error) {
	s.name = fn.Image
	return s, fn.Image, nil
}

func (stamp) Image(fn pipeline.Function) string { return fn.Image }

func (s stamp) Evaluate(_ context.Context, call evaluator.Call) (out evaluator.Outcome, err error) {
	if s.meet != nil && s.name == "a" {
		<-s.meet
	} else if s.meet != nil && s.name == "c" {
		close(s.meet)
	}
	for _, name := range s.failing {
		if name == s.name {
			out.ExitCode = 1
		}
	}
	out.Stdout = bytes.ReplaceAll(call.Stdin, []byte("trail: x"), []byte("trail: x"+s.name))
	return out, nil
}

func render(t *testing.T, dir string, runtime stamp) string {
	tree, err := krm.ReadTree(t.Context(), dir, krm.ReadOptions{ByPackage: true})
	if err != nil {
		t.Fatal(err)
	}
	var progress strings.Builder
	result, err := pipeline.Renderer{Runtime: runtime, Progress: &progress, Pure: runtime.meet != nil}.Render(t.Context(), tree)
	var text []byte
	if err == nil {
		text, err = krm.Unwrap(result.Resources)
	}
	return fmt.Sprintln(regexp.MustCompile(` in \S+s\n`).ReplaceAllString(progress.String(), "\n"), result.Reports, string(text), err)
}

func TestOverlappingPackagesGiveTheSameAsOneByOne(t *testing.T) {
	for _, breadthFirst := range []bool{false, true} {
		dir := t.TempDir()
		names := []string{"", "a", "a/a1", "b", "c"}
		for i := range 30 {
			names = append(names, fmt.Sprintf("d/e%d", i))
		}
		for _, name := range names {
			text := fmt.Sprintf("apiVersion: kpt.dev/v1\nkind: Kptfile\nmetadata:\n  name: p\n  annotations: {kpt.dev/bfs-rendering: '%t'}\ninfo: {trail: x}\npipeline: {mutators: [{image: %s}]}\n",
				breadthFirst, filepath.Base("root/"+name))
			if os.MkdirAll(filepath.Join(dir, name), 0o755) != nil || os.WriteFile(filepath.Join(dir, name, "Kptfile"), []byte(text), 0o644) != nil {
				t.Fatal("cannot write ", name)
			}
		}
		for _, failing := range [][]string{nil, {"b"}, {"a", "c"}, {"e20"}} {
			if diff := cmp.Diff(render(t, dir, stamp{failing: failing}), render(t, dir, stamp{failing: failing, meet: make(chan struct{})})); diff != "" {
				t.Errorf("breadth first %t, failing %v:\n%s", breadthFirst, failing, diff)
			}
		}
	}
}

func (stamp) Explain(err error) error { return err }
