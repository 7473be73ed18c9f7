//go:build unix

package process_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/process"
)

func shell(script string) process.Command {
	return process.Command{Argv: []string{"sh", "-c", script}, Env: []string{"PATH=" + os.Getenv("PATH"), "A=command"}}
}

func TestOutcomes(t *testing.T) {
	large := strings.Repeat("x", 4<<20) // more than a pipe holds
	for _, c := range []struct {
		script, stdin, stdout, stderr string
		exitCode                      int
	}{
		{script: "cat", stdin: large, stdout: large},
		{script: "echo out; echo err >&2; exit 3", stdin: large, stdout: "out\n", stderr: "err\n", exitCode: 3},
		{script: "kill -KILL $$", exitCode: 137},
		{script: `printf "$A$HOME"`, stdout: "call"},
		// The child holds the output open, and would make the call fail if it were left alive.
		{script: "sleep 1000 & printf done", stdout: "done"},
	} {
		out, err := shell(c.script).Evaluate(t.Context(), evaluator.Call{Stdin: []byte(c.stdin), Env: []string{"A=call"}})
		if err != nil || string(out.Stdout) != c.stdout || string(out.Stderr) != c.stderr || out.ExitCode != c.exitCode {
			t.Errorf("%s: got %.20q, %q, exit code %d and the error %v", c.script, out.Stdout, out.Stderr, out.ExitCode, err)
		}
	}
}

func TestFailures(t *testing.T) {
	_, err := shell("sleep 1000").Evaluate(t.Context(), evaluator.Call{Timeout: 50 * time.Millisecond})
	if evaluator.KindOf(err) != evaluator.TimedOut {
		t.Errorf("past its time: got %v", err)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := shell("sleep 1000").Evaluate(ended, evaluator.Call{}); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled: got %v", err)
	}
	flood := shell("yes")
	flood.MaxStdout = 1000
	if _, err := flood.Evaluate(t.Context(), evaluator.Call{}); !errors.Is(err, process.ErrTooMuchOutput) {
		t.Errorf("endless output: got %v", err)
	}
	absent := process.Command{Argv: []string{"/absent"}}
	if _, err := absent.Evaluate(t.Context(), evaluator.Call{}); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("no such program: got %v", err)
	}
}

func TestLongStderrKeepsItsStartAndItsEnd(t *testing.T) {
	out, err := shell("{ printf start; head -c 3000000 /dev/zero; printf end; } >&2").Evaluate(t.Context(), evaluator.Call{})
	if err != nil {
		t.Fatal(err)
	}
	text := string(bytes.ReplaceAll(out.Stderr, []byte{0}, nil))
	if want := "start\n[1951432 bytes left out]\nend"; text != want {
		t.Errorf("got %q, want %q", text, want)
	}
}
