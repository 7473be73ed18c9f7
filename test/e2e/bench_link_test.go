package e2e

import (
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// BenchmarkSlowLink shows what compression saves: noise is the same load without it.
func BenchmarkSlowLink(b *testing.B) {
	u := newUser(b)
	u.writeMany("many", 100)
	list := u.fn("source", "many").ok().stdout
	noise, err := io.ReadAll(io.LimitReader(rand.NewChaCha8([32]byte{}), int64(len(list))))
	u.must(err)
	through := func(u *user, input string) func(int) float64 {
		return func(int) float64 { return timed(func() { u.piping(input).fn("run", busyboxImage).ok() }) }
	}
	slow := u.over(&link{perByte: 800 * time.Nanosecond})
	through(u, list)(0)
	m := medians(5, through(slow, list), through(slow, string(noise)))
	row("1,000 resources at 10 Mbit/s / as many bytes of noise", "ms", m[0], m[1], goal{})
}

// BenchmarkPrestart shows what the wrapper saves by starting a call's process early.
func BenchmarkPrestart(b *testing.B) {
	u := newUser(b).keeping()
	u.write("off.yaml", "containers: [{name: function, env: [{name: FNRUNNER_PRESTART, value: 'false'}]}]\n")
	ways := []func(int) float64{
		u.timing(u.writePackage, "a", plugin, "render", "a"),
		u.timing(u.writePackage, "a", plugin, "render", "a", "--pod-spec", "off.yaml"),
	}
	medians(2, ways...)
	m := medians(15, ways...)
	row("render of three functions, kept / without prestart", "ms", m[0], m[1], goal{})
}

// BenchmarkAgainstBaseline compares this build with the one in the bin directory that BASELINE names. Each has its own wrapper.
func BenchmarkAgainstBaseline(b *testing.B) {
	if os.Getenv("BASELINE") == "" {
		b.Skip("BASELINE names no other build")
	}
	u := newUser(b)
	baseline := filepath.Join(os.Getenv("BASELINE"), "kubectl-fnrunner")
	wrappers := map[string]string{
		plugin:   wrapperImage,
		baseline: strings.Fields(u.run(baseline, "install", "--registry", registry+"/baseline", "--push-only").ok().stdout)[1],
	}
	compare := func(work string, samples int, u *user, prepare func(), args ...string) {
		with := func(program string) func(int) float64 {
			return func(int) float64 {
				prepare()
				return timed(func() {
					u.with("FNRUNNER_WRAPPER_IMAGE=" + wrappers[program]).run(append([]string{program}, args...)...).ok()
				})
			}
		}
		medians(1, with(plugin), with(baseline))
		m := medians(samples, with(plugin), with(baseline))
		row(work+" / the baseline", "ms", m[0], m[1], goal{atMost: 1.1})
	}
	onePackage := func() { u.writePackage("one") }
	tree := func() { u.withSubpackages(u.writePackage)("tree") }
	cold := func() {
		onePackage()
		u.kubectl("delete", "pods", "--all")
	}
	eval := []string{"eval", "one", "-i", setNamespace, "--", "namespace=new"}
	compare("eval, warm", 31, u, onePackage, eval...)
	compare("eval, warm, at 30 ms", 15, u.over(&link{delay: 15 * time.Millisecond}), onePackage, eval...)
	compare("render of three functions, warm", 15, u, onePackage, "render", "one")
	compare("render of 50 subpackages", 3, u, tree, "render", "tree")
	compare("render of three functions, cold", 5, u, cold, "render", "one")
}
