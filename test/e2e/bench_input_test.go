package e2e

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// peakMB runs a command under GNU time. A direct child's peak would be no less than this process's own, which it inherits.
func (u *user) peakMB(argv ...string) float64 {
	u.run(append([]string{"time", "--format", "%M", "--output", "peak"}, argv...)...).ok()
	kibibytes, err := strconv.ParseFloat(strings.TrimSpace(u.read("peak")), 64)
	u.must(err)
	return kibibytes * 1024 / 1e6
}

func BenchmarkMemory(b *testing.B) {
	u := newUser(b)
	u.write("many/a.yaml", smallResources(100_000))
	u.write("scalar/a.yaml", configMap+"  long: "+strings.Repeat("x", 50e6)+"\n")
	for _, c := range []struct {
		work, dir string
		goalMB    float64
	}{{"100,000 small resources", "many", 900}, {"one scalar of 50 MB", "scalar", 550}} {
		for _, function := range [][]string{{"--exec", "cat"}, {"-i", busyboxImage}} {
			peak := u.peakMB(append([]string{plugin, "eval", c.dir}, function...)...)
			row(fmt.Sprintf("%s, %s, peak memory / its limit", c.work, function[0]), "MB", peak, c.goalMB, goal{atMost: 1})
		}
	}
}

// BenchmarkResultsDir measures the memory that 30,000 results take: 30 for each of 1,000 Deployments.
func BenchmarkResultsDir(b *testing.B) {
	u := newUser(b)
	u.writeMany("many", 100)
	const result = `- message: rule %d is not met
  severity: warning
  resourceRef: {apiVersion: apps/v1, kind: Deployment, name: app-%d-%d, namespace: old}
  field: {path: spec.replicas, currentValue: "2", proposedValue: "3"}
  file: {path: %[2]d.yaml, index: %[3]d}
`
	var results strings.Builder
	for i := range 30_000 {
		fmt.Fprintf(&results, result, i/1000, i%1000/10, i%10)
	}
	u.write("results", "results:\n"+results.String())
	peak := u.peakMB("kubectl", "fnrunner", "eval", "many", "--exec", "cat - results", "--results-dir", "out")
	equal(u, strings.Count(u.read("out/results.yaml"), "message: rule"), 30_000)
	row("--results-dir with 30,000 results, peak memory / its limit", "MB", peak, 300, goal{atMost: 1})
}

// BenchmarkRepository shows that memory follows the packages in flight, and not their number.
func BenchmarkRepository(b *testing.B) {
	u := newUser(b)
	u.fn("create", busyboxImage).ok()
	render := func(dir string, roots int) (ms, mb float64) {
		for i := range roots {
			u.write(fmt.Sprintf("%s/%d/Kptfile", dir, i), kptfile("mutators: [{image: '"+busyboxImage+"'}]"))
			u.writeMany(fmt.Sprint(dir, "/", i), 10)
		}
		ms = timed(func() { mb = u.peakMB(plugin, "render", "--recursive", dir) })
		return ms, mb
	}
	fewMS, fewMB := render("few", 100)
	manyMS, manyMB := render("many", 1000)
	row("render of 1,000 roots / of 100", "ms", manyMS, fewMS, goal{atMost: 11})
	row("the same, peak memory", "MB", manyMB, fewMB, goal{atMost: 1.5})
}

// BenchmarkFindings shows that placing findings is linear, for equal names and for many keys of one resource.
func BenchmarkFindings(b *testing.B) {
	u := newUser(b)
	for _, c := range []struct{ work, head, entry, result string }{
		{
			work:   "equal names",
			entry:  "---\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: builder, namespace: team%d}}\n",
			result: "- {message: m, severity: warning, resourceRef: {name: builder, namespace: team%d}}\n",
		},
		{
			work:   "keys of one resource",
			head:   configMap,
			entry:  "  key%d: value\n",
			result: "- {message: m, severity: warning, resourceRef: {name: settings}, field: {path: data.key%d}}\n",
		},
	} {
		eval := func(count int) func(int) float64 {
			var resources, results strings.Builder
			for i := range count {
				fmt.Fprintf(&resources, c.entry, i)
				fmt.Fprintf(&results, c.result, i)
			}
			dir := strconv.Itoa(count)
			u.write(dir+"/a.yaml", c.head+resources.String())
			u.write(dir+"/results", "results:\n"+results.String())
			return func(int) float64 {
				return timed(func() { u.fn("eval", dir, "--exec", "cat - "+dir+"/results", "-q", "--sarif", "f.sarif").ok() })
			}
		}
		m := medians(3, eval(20_000), eval(2_000))
		row("20,000 findings / 2,000, "+c.work, "ms", m[0], m[1], goal{atMost: 12})
	}
}

// BenchmarkCELStart compares the plugin's start with that of a build without cel-go.
func BenchmarkCELStart(b *testing.B) {
	u := newUser(b)
	u.write("when.go", `package pipeline

import (
	"context"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
)

func evaluateWhen(context.Context, string, krm.Exchange) (bool, error) { return true, nil }
`)
	u.write("overlay.json",
		fmt.Sprintf(`{"Replace": {%q: %q}}`, filepath.Join(root, "internal/krm/pipeline/when.go"), filepath.Join(u.dir, "when.go")))
	without := filepath.Join(u.dir, "without")
	overlay := filepath.Join(u.dir, "overlay.json")
	u.run("go", "-C", root, "build", "-ldflags=-s -w", "-overlay", overlay, "-o", without, "./cmd/kubectl-fnrunner").ok()
	start := func(program string) func(int) float64 {
		return func(int) float64 { return timed(func() { u.run(program, "--help").ok() }) }
	}
	m := medians(201, start(plugin), start(without))
	row("the plugin's start / without cel-go", "ms", m[0], m[1], goal{})
	row("what cel-go adds to it / its limit", "ms", m[0]-m[1], 3, goal{atMost: 1})
}
