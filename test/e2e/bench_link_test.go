package e2e

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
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

// BenchmarkShortcuts weighs each shortcut of a warm command against a build without it, over a link of 30 ms.
func BenchmarkShortcuts(b *testing.B) {
	u := newUser(b)
	distant := u.over(&link{delay: 15 * time.Millisecond})
	build := func(name string, flags ...string) (program string) {
		program = filepath.Join(u.dir, name)
		command := []string{"go", "-C", root, "build", "-ldflags=-s -w", "-o", program}
		u.run(slices.Concat(command, flags, []string{"./cmd/kubectl-fnrunner"})...).ok()
		return program
	}
	timeOf := func(program string, args []string) func(int) float64 {
		return func(int) float64 {
			u.writePackage("a")
			return timed(func() { distant.run(append([]string{program}, args...)...).ok() })
		}
	}
	eval := []string{"eval", "a", "-i", setNamespace, "--", "namespace=new"}
	shortcuts := []struct {
		name string
		file string
		args []string
	}{
		{name: "connectEarly", file: "internal/engine/pool/early.go", args: eval},
		{name: "skipGreeting", file: "internal/engine/pool/start.go", args: eval},
		{name: "prepareAhead", file: "internal/transport/keepconn/ahead.go", args: []string{"shim", "--", "kpt", "fn", "render", "a"}},
	}
	all := build("all")
	for _, s := range shortcuts {
		source := filepath.Join(root, s.file)
		u.write(s.name+".go", strings.Replace(u.read(source), s.name+" = true", s.name+" = false", 1))
		u.write("overlay.json", fmt.Sprintf(`{"Replace": {%q: %q}}`, source, filepath.Join(u.dir, s.name+".go")))
		without := build(s.name, "-overlay", filepath.Join(u.dir, "overlay.json"))
		timeOf(all, s.args)(0)
		u.kubectl("wait", "--for", "condition=Ready", "pod", "--all")
		m := medians(21, timeOf(all, s.args), timeOf(without, s.args))
		row(s.args[0]+", warm, at 30 ms / without "+s.name, "ms", m[0], m[1], goal{atMost: 0.9})
	}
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
	tree := func() {
		u.write("tree/Kptfile", kptfile(""))
		for i := range 50 {
			u.writePackage(fmt.Sprint("tree/p", i))
		}
	}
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
