//go:build linux

package plugin_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/kubectl-fnrunner/fnrunner/plugin"
)

// ownProcessVariable makes the test binary act as the plugin, for a test that has to kill it or to limit its memory.
const ownProcessVariable = "PLUGIN_TEST_OWN_PROCESS"

func init() {
	if os.Getenv(ownProcessVariable) == "" {
		return
	}
	streams := genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}
	os.Exit(plugin.Run(context.Background(), streams, append([]string{"kubectl-fnrunner"}, os.Args[1:]...)))
}

// ownProcess returns a command that runs a shell script, in which "$0" is the plugin.
func (w workspace) ownProcess(script string) *exec.Cmd {
	if testing.Short() {
		w.Skip("this takes seconds")
	}
	self, err := os.Executable()
	w.must(err)
	cmd := exec.CommandContext(w.Context(), "sh", "-c", script, self)
	cmd.Env = append(os.Environ(), ownProcessVariable+"=1")
	return cmd
}

func TestTooLargeAnInputIsRefusedInLittleMemory(t *testing.T) {
	// Parsed, these values would take over 3 GB.
	text := thing("A", "a", "description: wrapped text from the\n  '90s\nlist:\n"+strings.Repeat("- 1\n", 20_000_000))
	for name, source := range map[string]string{"a package": "pkg", "stdin": "- <pkg/many.yaml"} {
		t.Run(name, func(t *testing.T) {
			w := enter(t, nil)
			cmd := w.ownProcess(`ulimit -d 1500000; exec "$0" eval --exec cat ` + source)
			w.write(files{"pkg/many.yaml": text})
			output, err := cmd.CombinedOutput()
			if err == nil || !strings.Contains(string(output), "over the limit of 5 million keys and values") {
				t.Errorf("got %v:\n%.1000s", err, output)
			}
		})
	}
}

func TestAKilledWriteIsUndone(t *testing.T) {
	w := enter(t, nil)
	name := func(i int) string { return fmt.Sprintf("many/%04d.yaml", i) }
	before := files{}
	for i := range 1000 {
		before[name(i)] = thing("A", "a", "color: red\n")
	}
	isChanged := func(i int) bool {
		text, err := os.ReadFile(name(i))
		w.must(err)
		return strings.Contains(string(text), "blue")
	}
	// The kill can come too late, so try until it falls among the renames.
	for attempt := 1; ; attempt++ {
		cmd := w.ownProcess(`exec "$0" eval many --exec "sed s/red/blue/"`)
		w.must(os.RemoveAll("many"))
		w.write(before)
		w.must(cmd.Start())
		done := make(chan error, 1)
		go func() { done <- cmd.Wait() }()
		for len(done) == 0 {
			if isChanged(1) {
				_ = cmd.Process.Kill()
				break
			}
		}
		<-done
		if isChanged(1) && !isChanged(len(before)-1) {
			break
		}
		if attempt == 50 {
			t.Fatal("no kill fell among the renames")
		}
	}

	before[name(0)] += "# mine\n"
	w.write(files{name(0): before[name(0)]})
	w.says(1, "was interrupted", "source", "many")
	w.says(1, "was interrupted", "eval", "many", "--exec", "cat", "--diff")
	w.says(0, "an interrupted write to many was undone", "eval", "many", "--exec", "cat")
	w.holds("many", before)
}

func TestAKrmignoreInTheOutputHidesNothingFromThePolicy(t *testing.T) {
	w := enter(t, files{
		"p/Kptfile":      kptfile("p", ""),
		"p/a.yaml":       thing("A", "a", ""),
		"policy/Kptfile": kptfile("policy", "pipeline: {validators: [{exec: cat}]}\n"),
		"out/.krmignore": "x.yaml\n",
		"out/x.yaml":     thing("A", "x", ""),
	})
	render := strings.Fields("render p --allow-exec -o out --overwrite")
	w.says(0, "out/x.yaml holds resources that are not in the output", render...)
	w.says(1, "out/x.yaml: it is not in the output, so the policy has not checked", append(render, "--policy", "policy")...)
}
