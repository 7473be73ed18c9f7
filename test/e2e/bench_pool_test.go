package e2e

import "testing"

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
