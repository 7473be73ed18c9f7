package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

// writeTenFiles is writePackage with a file for each Deployment.
func (u *user) writeTenFiles(dir string) {
	u.writePackage(dir)
	u.must(os.Remove(u.dir + "/" + dir + "/apps.yaml"))
	u.writeDeployments(dir)
}

func (u *user) writeDeployments(dir string) {
	for i, text := range strings.Split(tenDeployments(), "---\n") {
		u.write(fmt.Sprintf("%s/app-%d.yaml", dir, i), text)
	}
}

// BenchmarkDistance runs the same work over links with round trips of 0, 30 and 80 ms.
func BenchmarkDistance(b *testing.B) {
	u := newUser(b).withDocker()
	type users struct{ at0, at30, at80 *user }
	over := func(u *user) users {
		return users{u.over(new(link)), u.over(&link{delay: 15 * time.Millisecond}), u.over(&link{delay: 40 * time.Millisecond})}
	}
	plain := over(u)
	kept := over(u.keeping())
	type work func(u *user) func(int) float64
	on := func(write func(dir string), dir string, argv ...string) work {
		return func(u *user) func(int) float64 { return u.timing(write, dir, argv...) }
	}
	// compare prints the round trips, and returns the times at 0, 30 and 80 ms and those of the others.
	compare := func(name string, samples int, g goal, w work, at users, others ...func(int) float64) []float64 {
		ways := append([]func(int) float64{w(at.at0), w(at.at30), w(at.at80)}, others...)
		medians(1, ways...)
		u.kubectl("wait", "--for", "condition=Ready", "pod", "--all")
		m := medians(samples, ways...)
		row(name+": round trips", "ms", m[2]-m[0], 80, g)
		fmt.Printf("|   at 0, 30 and 80 ms: %.0f, %.0f and %.0f ms\n", m[0], m[1], m[2])
		return m
	}

	eval := on(u.writeDeployments, "a", plugin, "eval", "a", "-i", setNamespace, "--", "namespace=new")
	kptEval := on(u.writeDeployments, "b", "kpt", "fn", "eval", "b", "-i", setNamespace, "--", "namespace=new")(u)
	m := compare("eval, nothing kept", 7, goal{atMost: 4.5}, eval, plain, kptEval)
	row("  at 30 ms / kpt on Docker", "ms", m[1], m[3], goal{})
	row("  at 80 ms / kpt on Docker", "ms", m[2], m[3], goal{})
	m = compare("eval, kept", 7, goal{atMost: 1.3}, eval, kept, kptEval)
	row("  at 0 ms / kpt on Docker", "ms", m[0], m[3], goal{})
	row("  at 30 ms / kpt on Docker", "ms", m[1], m[3], goal{})
	row("  at 80 ms / kpt on Docker", "ms", m[2], m[3], goal{})

	render := on(u.writeTenFiles, "c", plugin, "render", "c")
	kptRender := on(u.writeTenFiles, "d", "kpt", "fn", "render", "d")(u)
	compare("render of three functions, nothing kept", 5, goal{}, render, plain)
	m = compare("render of three functions, kept", 5, goal{atMost: 3.5}, render, kept, kptRender)
	row("  at 80 ms / kpt on Docker", "ms", m[2], m[3], goal{})

	shim := on(u.writeTenFiles, "e", plugin, "shim", "--", "kpt", "fn", "render", "e")
	compare("kpt's render under shim, kept", 5, goal{atMost: 3.5}, shim, kept)
	m = compare("kpt's render under shim, nothing kept", 5, goal{}, shim, plain, kptRender)
	row("  at 80 ms / kpt on Docker", "ms", m[2], m[3], goal{atMost: 1})
	shim(plain.at80.withLogin("true"))(0)
	row("  logins / one", "", float64(u.logins()), 1, goal{atMost: 1})

	tree := on(u.withSubpackages(u.writeTenFiles), "f", plugin, "render", "f")
	compare("render of 50 subpackages, nothing kept", 3, goal{atMost: 15}, tree, plain)
}

// BenchmarkFloatingTag shows what the check of a tag costs, with the registry 100 ms from the webhook.
func BenchmarkFloatingTag(b *testing.B) {
	u := newUser(b)
	latest, digest := u.pushProbe("fn:latest", edition("1"))
	distant := u.addressVia(&link{delay: 50 * time.Millisecond}, registry)
	u.reinstall("--registry-mirror", registry+"/"+u.ns+"=http://"+distant+"/"+u.ns)
	defer u.reinstall("--registry-mirror", "")
	eval := func(u *user, image string) func(int) float64 {
		return func(int) float64 {
			time.Sleep(1500 * time.Millisecond) // so each image's calls are 3 s apart
			return timed(func() { u.fn("eval", "pkg", "-i", image).ok() })
		}
	}
	for _, c := range []struct {
		where string
		u     *user
	}{{"nearby", u}, {"at 80 ms, kept", u.over(&link{delay: 40 * time.Millisecond}).keeping()}} {
		ways := []func(int) float64{eval(c.u, latest), eval(c.u, latest+"@"+digest)}
		medians(1, ways...)
		m := medians(5, ways...)
		row("eval of :latest, "+c.where+" / of a pinned image", "ms", m[0], m[1], goal{})
	}
}
