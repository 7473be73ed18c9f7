package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// These benchmarks call the plugin as users do: through kubectl, and with no flag. Its rivals are kpt on Docker, and
// kpt with the functions' binaries as exec steps. Both always run locally.

func throughKubectl(args ...string) []string {
	return slices.Concat([]string{"kubectl", "fnrunner"}, args)
}

// at30ms returns the user with a round trip of 30 ms to the API server.
func (u *user) at30ms() *user { return u.over(&link{delay: 15 * time.Millisecond}) }

// speedup prints how many times as fast we are as a rival. A goal of zero only reports it.
func speedup(work string, ours, rival, atLeast float64) {
	verdict := ""
	if atLeast > 0 {
		verdict = fmt.Sprintf("goal ≥ %.3g times: met", atLeast)
	}
	if rival/ours < atLeast {
		verdict = fmt.Sprintf("goal ≥ %.3g times: MISSED", atLeast)
	}
	fmt.Printf("| %-58s | %9.1f %-7s | %9.1f | %6.2fx | %s\n", work, ours, "ms", rival, rival/ours, verdict)
}

// rivalTimes are the times of one piece of work.
type rivalTimes struct {
	// local and distant are through kubectl. The direct ones call kubectl-fnrunner.
	local, distant, directLocal, directDistant float64
	docker, binaries                           float64
}

// againstKpt times the plugin with these arguments on the package that write makes in "ours", and then the two rivals.
func (u *user) againstKpt(samples int, write func(string), args []string, docker, binaries func(int) float64) rivalTimes {
	distant := u.at30ms()
	direct := slices.Concat([]string{plugin}, args)
	ways := []func(int) float64{
		u.timing(write, "ours", throughKubectl(args...)...),
		distant.timing(write, "ours", throughKubectl(args...)...),
		u.timing(write, "ours", direct...),
		distant.timing(write, "ours", direct...),
		docker,
		binaries,
	}
	medians(1, ways...)
	u.kubectl("wait", "--for", "condition=Ready", "pod", "--all")
	m := medians(samples, ways...)
	return rivalTimes{local: m[0], distant: m[1], directLocal: m[2], directDistant: m[3], docker: m[4], binaries: m[5]}
}

// print prints the rows of a piece of work, with its goals against Docker.
func (t rivalTimes) print(work string, localGoal, distantGoal float64) {
	speedup(work+", local / kpt on Docker", t.local, t.docker, localGoal)
	speedup(work+", at 30 ms / kpt on Docker", t.distant, t.docker, distantGoal)
	speedup(work+", local / kpt with binaries", t.local, t.binaries, 0)
	speedup(work+", at 30 ms / kpt with binaries", t.distant, t.binaries, 0)
	speedup(work+", local, without kubectl / kpt on Docker", t.directLocal, t.docker, 0)
	speedup(work+", at 30 ms, without kubectl / kpt on Docker", t.directDistant, t.docker, 0)
}

// BenchmarkAgainstKpt times a warm eval and a warm render of one package.
func BenchmarkAgainstKpt(b *testing.B) {
	u := newUser(b).withDocker()
	plain := func(dir string) { u.write(dir+"/apps.yaml", tenDeployments()) }
	evalOf := func(image string) []string { return []string{"eval", "ours", "-i", image, "--", "namespace=new"} }
	kptEval := func(function ...string) func(int) float64 {
		argv := slices.Concat([]string{"kpt", "fn", "eval", "kpt"}, function, []string{"--", "namespace=new"})
		return u.timing(plain, "kpt", argv...)
	}
	eval := u.againstKpt(21, plain, evalOf(setNamespace), kptEval("-i", setNamespace), kptEval("--exec", functions+"/set-namespace"))
	eval.print("eval", 5, 2.3)

	rested := medians(3, func(sample int) float64 {
		time.Sleep(4 * time.Second)
		return u.timing(plain, "ours", throughKubectl(evalOf(setNamespace)...)...)(sample)
	})
	speedup("eval, local, after 4 s of rest / kpt on Docker", rested[0], eval.docker, 0)

	floating := strings.Replace(setNamespace, ":v0.4.5", ":latest", 1)
	versioned, err := name.ParseReference(setNamespace)
	u.must(err)
	found, err := remote.Get(versioned)
	u.must(err)
	u.must(push(floating, found))
	latest := []func(int) float64{u.timing(plain, "ours", throughKubectl(evalOf(floating)...)...), kptEval("-i", floating)}
	medians(1, latest...)
	m := medians(7, latest...)
	speedup("eval of :latest, local / kpt on Docker", m[0], m[1], 0)

	docker := u.timing(u.writePackage, "docker", "kpt", "fn", "render", "docker")
	binaries := u.timing(u.writeExecPackage, "binaries", "kpt", "fn", "render", "binaries", "--allow-exec")
	u.againstKpt(7, u.writePackage, []string{"render", "ours"}, docker, binaries).print("render", 0, 0)
}

// sameResources checks that two directories hold the same files. It leaves out the Kptfiles, which kpt reformats.
func (u *user) sameResources(a, b string) { u.run("diff", "-r", "-x", "Kptfile", a, b).ok() }

// BenchmarkSubpackages renders a package with 50 subpackages, each with the three catalog functions.
func BenchmarkSubpackages(b *testing.B) {
	u := newUser(b).withDocker()
	tree := u.withSubpackages(u.writePackage)
	ways := []func(int) float64{
		u.timing(tree, "ours", throughKubectl("render", "ours")...),
		u.at30ms().timing(tree, "ours", throughKubectl("render", "ours")...),
		u.timing(u.withSubpackages(u.writeExecPackage), "binaries", "kpt", "fn", "render", "binaries", "--allow-exec"),
	}
	medians(1, ways[:2]...)
	m := medians(5, ways...)
	speedup("render of 50 subpackages, local / kpt with binaries", m[0], m[2], 0)
	speedup("render of 50 subpackages, at 30 ms / kpt with binaries", m[1], m[2], 2.5)
	u.sameResources("ours", "binaries")

	// Docker takes a minute, so it gets one sample, after one package has pulled the images.
	u.timing(u.writePackage, "one", "kpt", "fn", "render", "one")(0)
	docker := u.timing(tree, "docker", "kpt", "fn", "render", "docker")(0)
	speedup("render of 50 subpackages, local / kpt on Docker", m[0], docker, 0)
	speedup("render of 50 subpackages, at 30 ms / kpt on Docker", m[1], docker, 0)
	u.sameResources("ours", "docker")
}

// BenchmarkRootPackages renders 200 root packages, each with the three catalog functions.
func BenchmarkRootPackages(b *testing.B) {
	u := newUser(b)
	const loop = `for package in binaries/*; do kpt fn render "$package" --allow-exec || exit; done`
	ours := u.at30ms().timing(sideBySide(200, u.writePackage), "ours", throughKubectl("render", "-R", "ours")...)
	ours(0)
	// The loop takes a minute, so its one sample lies between ours.
	var kpt float64
	m := medians(3, func(sample int) float64 {
		if sample == 2 {
			kpt = u.timing(sideBySide(200, u.writeExecPackage), "binaries", "sh", "-c", loop)(0)
		}
		return ours(sample)
	})
	speedup("render -R of 200 packages, at 30 ms / kpt with binaries", m[0], kpt, 6)
	u.sameResources("ours", "binaries")
}
