//go:build unix

package process_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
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
	large := strings.Repeat("x", 4<<20) // This is more than a pipe holds.
	for name, c := range map[string]struct {
		script, stdin, stdout, stderr string
		exitCode                      int
	}{
		"large input and output": {script: "cat", stdin: large, stdout: large},
		"the input is not read": {
			script: "echo out; echo err >&2; exit 3", stdin: large, stdout: "out\n", stderr: "err\n", exitCode: 3,
		},
		"a signal":                      {script: "kill -KILL $$", exitCode: 137},
		"the call's variables win":      {script: `printf "$A$HOME"`, stdout: "call"},
		"a child holds the output open": {script: "sleep 1000 & printf done", stdout: "done"},
	} {
		t.Run(name, func(t *testing.T) {
			out, err := shell(c.script).Evaluate(t.Context(), evaluator.Call{Stdin: []byte(c.stdin), Env: []string{"A=call"}})
			if err != nil || string(out.Stdout) != c.stdout || string(out.Stderr) != c.stderr || out.ExitCode != c.exitCode {
				t.Errorf("got %.20q, %q, exit code %d and the error %v", out.Stdout, out.Stderr, out.ExitCode, err)
			}
		})
	}
}

func TestABufferHoldsExactlyItsLimit(t *testing.T) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			want := make([]byte, 1+random.IntN(4*evaluator.ChunkSize))
			_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(want)
			buffer := &process.Buffer{Limit: len(want)}
			for piece := range slices.Chunk(want, 1+random.IntN(len(want))) {
				if n, err := buffer.Write(piece); n != len(piece) || err != nil {
					t.Fatalf("wrote %d of %d bytes: %v", n, len(piece), err)
				}
			}
			if _, err := buffer.Write([]byte{0}); !errors.Is(err, process.ErrTooMuchOutput) {
				t.Errorf("one byte too many gives %v", err)
			}
			isTooLarge := func(chunk []byte) bool { return len(chunk) > evaluator.ChunkSize }
			if !bytes.Equal(buffer.Bytes(), want) || buffer.Len() != len(want) || slices.ContainsFunc(buffer.Chunks, isTooLarge) {
				t.Errorf("got %d bytes in %d chunks, want %d", buffer.Len(), len(buffer.Chunks), len(want))
			}
		})
	}
}

func TestABufferStoresOnlyWhatItHasReserved(t *testing.T) {
	errFull := errors.New("full")
	room := 5
	buffer := &process.Buffer{Reserve: func(size int) error {
		if room -= size; room < 0 {
			return errFull
		}
		return nil
	}}
	_, first := buffer.Write([]byte("fits"))
	_, second := buffer.Write([]byte("no"))
	if first != nil || !errors.Is(second, errFull) || string(buffer.Bytes()) != "fits" {
		t.Errorf("got %v, %v and %q", first, second, buffer.Bytes())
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
