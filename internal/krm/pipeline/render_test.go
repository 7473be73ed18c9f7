package pipeline_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
)

// A stamp appends its name to each trail, and fails if that is in failing.
type stamp struct {
	name    string
	failing []string
	// meet, if set, holds "a" up until "c" has begun.
	meet chan struct{}
}

func (stamp) Resolve(fn pipeline.Function, config *yaml.Node, _ string) (string, *yaml.Node, error) {
	return fn.Image, config, nil
}

func (stamp) ConnectEarly(context.Context, pipeline.Function) {}

func (s stamp) Open(_ context.Context, fn pipeline.Function, _ *yaml.Node) (evaluator.Evaluator, string, error) {
	s.name = fn.Image
	return s, fn.Image, nil
}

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
	return fmt.Sprintln(regexp.MustCompile(` in \S+s\n`).ReplaceAllString(progress.String(), "\n"), result.Reports,
		string(text), err)
}

// writePackages gives each package a Kptfile with a trail, and one step that has the package's name.
func writePackages(t *testing.T, breadthFirst bool, names ...string) string {
	const kptfile = `apiVersion: kpt.dev/v1
kind: Kptfile
metadata:
  name: p
  annotations: {kpt.dev/bfs-rendering: '%t'}
info: {trail: x}
pipeline: {mutators: [{image: %s}]}
`
	dir := t.TempDir()
	for _, name := range names {
		text := fmt.Appendf(nil, kptfile, breadthFirst, filepath.Base("r/"+name))
		if err := os.MkdirAll(filepath.Join(dir, name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(dir, name, "Kptfile"), text, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// A trail lists the steps that saw a package, last first.
func TestOrderOfPackages(t *testing.T) {
	for _, c := range []struct {
		breadthFirst  bool
		failing       []string
		steps, trails string
	}{
		{steps: "PASS d, PASS a, PASS b, PASS c, PASS r", trails: "xr xra xrad xrb xrc"},
		{breadthFirst: true, steps: "PASS r, PASS a, PASS b, PASS c, PASS d", trails: "xar xbr xcr xdar xr"},
		{failing: []string{"b"}, steps: "PASS d, PASS a, FAIL b"},
		{breadthFirst: true, failing: []string{"b"}, steps: "PASS r, PASS a, FAIL b"},
	} {
		dir := writePackages(t, c.breadthFirst, "", "a", "a/d", "b", "c")
		for _, meet := range []chan struct{}{nil, make(chan struct{})} {
			got := render(t, dir, stamp{failing: c.failing, meet: meet})
			var steps, trails []string
			for _, match := range regexp.MustCompile(`\[(PASS|FAIL)\] "(\w+)"`).FindAllStringSubmatch(got, -1) {
				steps = append(steps, match[1]+" "+match[2])
			}
			for _, match := range regexp.MustCompile(`trail: (\w+)`).FindAllStringSubmatch(got, -1) {
				trails = append(trails, match[1])
			}
			slices.Sort(trails)
			if strings.Join(steps, ", ") != c.steps || strings.Join(trails, " ") != c.trails {
				t.Errorf("got %q and %q, want %+v", steps, trails, c)
			}
		}
	}
}

func TestOverlappingPackagesGiveTheSameAsOneByOne(t *testing.T) {
	names := []string{"", "a", "a/a1", "b", "c"}
	for i := range 30 {
		names = append(names, fmt.Sprintf("d/e%d", i))
	}
	for _, breadthFirst := range []bool{false, true} {
		dir := writePackages(t, breadthFirst, names...)
		for _, failing := range [][]string{nil, {"b"}, {"a", "c"}, {"e20"}} {
			oneByOne := render(t, dir, stamp{failing: failing})
			overlapping := render(t, dir, stamp{failing: failing, meet: make(chan struct{})})
			if strings.Contains(oneByOne, "[FAIL]") != (failing != nil) || !strings.Contains(oneByOne, "[PASS]") {
				t.Fatalf("breadth first %t, failing %v, one by one:\n%s", breadthFirst, failing, oneByOne)
			}
			if diff := cmp.Diff(oneByOne, overlapping); diff != "" {
				t.Errorf("breadth first %t, failing %v:\n%s", breadthFirst, failing, diff)
			}
		}
	}
}
