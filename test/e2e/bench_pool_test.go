package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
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
	hundred := medians(5, func(int) float64 {
		ms, _ := render(100)
		return ms
	})
	row("100 roots of 1 s, cold, no flag / kpt on Docker", "ms", hundred[0], 100*perRoot, goal{atMost: 1. / 12})
	ms, mb := render(1000, "--max-pods", "64")
	row("1,000 roots of 1 s, cold, --max-pods 64 / kpt on Docker", "ms", ms, 1000*perRoot, goal{atMost: 1. / 40})
	row("  peak memory / its limit", "MB", mb, 250, goal{atMost: 1})
}

// rootsWith returns a user in a new namespace, with packages below ./repo that all have the same mutators.
func rootsWith(b *testing.B, roots int, mutators ...string) *user {
	u := newUser(b)
	for i := range roots {
		u.write(fmt.Sprintf("repo/%04d/Kptfile", i), kptfile("mutators: ["+strings.Join(mutators, ", ")+"]"))
		u.write(fmt.Sprintf("repo/%04d/cm.yaml", i), configMap)
	}
	return u
}

func (u *user) withPodQuota(pods string) *user {
	u.kubectl("create", "quota", "q", "--hard", "pods="+pods)
	u.kubectl("wait", "--for", "jsonpath={.status.hard.pods}="+pods, "quota/q")
	return u
}

// timeRender renders ./repo, and then deletes the pods, so that they do not slow down the next measurement.
func (u *user) timeRender(flags ...string) float64 {
	defer u.kubectl("delete", "pods", "--all")
	return timed(func() { u.fn(append([]string{"render", "-R", "repo"}, flags...)...).ok() })
}

// BenchmarkShortRoom measures growth where a quota, the node's CPU or --max-pods limits it.
func BenchmarkShortRoom(b *testing.B) {
	sleeper := func(name string) string {
		ref, _ := newUser(b).pushProbe(name+":v1.0.0", edition(name))
		return "{image: '" + ref + "', configMap: {sleep: 1s}}"
	}
	first := sleeper("first")
	second := sleeper("second")
	twoSteps := func() *user { return rootsWith(b, 60, first, second).withPodQuota("8") }
	row("60 roots, two 1 s steps, quota of 8 / --max-pods 4", "ms",
		twoSteps().timeRender(), twoSteps().timeRender("--max-pods", "4"), goal{atMost: 1.3})

	threeSteps := func() *user { return rootsWith(b, 1, first, second, sleeper("third")) }
	row("three functions, quota of 2 / no quota", "ms",
		threeSteps().withPodQuota("2").timeRender(), threeSteps().timeRender(), goal{})

	// Every pod of this function computes on the same core.
	hog := "--entrypoint=/bin/busybox taskset 1 /bin/busybox sh -c " +
		"'/bin/busybox head -c 150000000 /dev/zero | /bin/busybox sha256sum >&2; /bin/busybox cat'"
	cpuBound := func() *user { return rootsWith(b, 40, "{image: '"+busyboxImage+"'}") }
	flags := []string{hog, "--image-pull-policy", "IfNotPresent"}
	grown := func(int) float64 { return cpuBound().timeRender(flags...) }
	onePod := func(int) float64 { return cpuBound().timeRender(append(flags, "--max-pods", "1")...) }
	m := medians(3, grown, onePod)
	row("40 roots, CPU-bound on one core / --max-pods 1", "ms", m[0], m[1], goal{atMost: 1.1})

	u := rootsWith(b, 1, slices.Repeat([]string{probeStep("sleep: 1ms")}, 8)...)
	u.write("repo/later/Kptfile", kptfile("mutators: ["+probeStep("sleep: 7s")+"]"))
	oneByOne := timed(func() {
		u.fn("render", "repo/0000").ok()
		u.fn("render", "repo/later").ok()
	})
	u.kubectl("delete", "pods", "--all")
	row("--max-pods 1, a 7 s call in a later root / one by one", "ms", u.timeRender("--max-pods", "1"), oneByOne, goal{atMost: 1.1})

	u = rootsWith(b, 60, first)
	alone := u.timeRender("--max-pods", "4")
	huge := u.startProbe("--requests", "memory=400Gi", "--limits", "memory=400Gi", "--pod-ready-timeout", "20s")
	row("60 roots beside a request for 400Gi / alone", "ms", u.timeRender("--max-pods", "4"), alone, goal{atMost: 1.1})
	huge.wait().fails("Insufficient memory")
}

// BenchmarkGrowthWithoutWebhook measures growth where each added pod needs an upload of the wrapper.
func BenchmarkGrowthWithoutWebhook(b *testing.B) {
	requestsWhilePending := func() float64 {
		u := rootsWith(b, 25, probeStep("sleep: 1s"))
		defer u.kubectl("delete", "pods", "--all")
		// A node has room for only one pod with this port.
		u.write("one.yaml", "containers: [{name: function, ports: [{containerPort: 7001, hostPort: 27001}]}]\n")
		log := u.fn("render", "-R", "repo", "--pod-spec", "one.yaml", "-v=6").ok().stderr
		return float64(strings.Count(log, "/api/v1/"))
	}
	withWebhook := requestsWhilePending()
	admin := newUser(b)
	defer admin.reinstall()
	admin.fn("uninstall").ok()
	row("added pods stay Pending, no webhook / with it", "requests", requestsWhilePending(), withWebhook, goal{atMost: 3})

	slowUplink := func() *user {
		return rootsWith(b, 40, probeStep("sleep: 1s")).over(&link{perByte: 1600 * time.Nanosecond})
	}
	row("40 roots, no webhook, 5 Mbit/s / --max-pods 1", "ms",
		slowUplink().timeRender(), slowUplink().timeRender("--max-pods", "1"), goal{atMost: 1})
}
