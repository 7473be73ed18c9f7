package e2e

import (
	"fmt"
	"testing"
)

// BenchmarkSpread compares separate callers on several pods with one pod's share of their calls, made in a row.
func BenchmarkSpread(b *testing.B) {
	u := newUser(b)
	u.fn("create", probeImage, "--replicas", "6").ok()
	start := func() job { return u.startProbe("--max-pods", "6", "--", "sleep=2s") }
	atOnce := func() {
		var jobs []job
		for range 24 {
			jobs = append(jobs, start())
		}
		for _, started := range jobs {
			started.wait().ok()
		}
	}
	inARow := func() {
		for range 4 {
			start().wait().ok()
		}
	}
	m := medians(3, func(int) float64 { return timed(atOnce) }, func(int) float64 { return timed(inARow) })
	row("24 callers of 2 s on 6 pods / four such calls in a row", "ms", m[0], m[1], goal{})
}

// BenchmarkGrowth renders roots with a function that waits a second, from no pods. kpt takes the same
// time for each root, one after another, so it renders 20 and its time is multiplied.
func BenchmarkGrowth(b *testing.B) {
	docker := newUser(b).withDocker()
	docker.writeSlowRoots(21)
	docker.run("kpt", "fn", "render", "repo/0020").ok() // this pulls the image
	perRoot := timed(func() {
		for i := range 20 {
			docker.run("kpt", "fn", "render", fmt.Sprintf("repo/%04d", i)).ok()
		}
	}) / 20
	render := func(roots int, flags ...string) (ms, mb float64) {
		u := newUser(b)
		u.writeSlowRoots(roots)
		ms = timed(func() { mb = u.peakMB(append([]string{plugin, "render", "-R", "repo"}, flags...)...) })
		fmt.Printf("|   on %d pods\n", len(u.pods()))
		u.kubectl("delete", "pods", "--all")
		return ms, mb
	}
	ms, _ := render(100)
	row("100 roots of 1 s, cold, no flag / kpt on Docker", "ms", ms, 100*perRoot, goal{atMost: 1. / 10})
	ms, mb := render(1000, "--max-pods", "64")
	row("1,000 roots of 1 s, cold, --max-pods 64 / kpt on Docker", "ms", ms, 1000*perRoot, goal{atMost: 1. / 40})
	row("  peak memory / its limit", "MB", mb, 250, goal{atMost: 1})
}
