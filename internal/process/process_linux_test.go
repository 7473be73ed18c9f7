package process_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/process"
)

// TestMain lets this binary be a function that reports whether it can listen on a network and an address.
func TestMain(m *testing.M) {
	if len(os.Args) != 4 || os.Args[1] != "listen" {
		os.Exit(m.Run())
	}
	listener, err := net.Listen(os.Args[2], os.Args[3]) //nolint:noctx // the process is about to end
	if err == nil {
		err = listener.Close()
	}
	fmt.Print(err)
}

func TestNoNetwork(t *testing.T) {
	for name, c := range map[string]struct {
		network, address string
		noNetwork        bool
		want             string
	}{
		"TCP is blocked":      {network: "tcp", address: "127.0.0.1:0", noNetwork: true, want: "socket: network is unreachable"},
		"a Unix socket works": {network: "unix", address: fmt.Sprint("@process-test-", os.Getpid()), noNetwork: true, want: "<nil>"},
		"others keep theirs":  {network: "tcp", address: "127.0.0.1:0", want: "<nil>"},
	} {
		t.Run(name, func(t *testing.T) {
			command := process.Command{Argv: []string{os.Args[0], "listen", c.network, c.address}, NoNetwork: c.noNetwork}
			out, err := command.Evaluate(t.Context(), evaluator.Call{})
			if err != nil || !strings.HasSuffix(string(out.Stdout), c.want) {
				t.Errorf("got %q, %v", out.Stdout, err)
			}
		})
	}
}

func TestAnOrphanEndsWithItsFunction(t *testing.T) {
	if err := process.BecomeInit(); err != nil {
		t.Fatal(err)
	}
	// The daemon leaves the process group before the function ends.
	command := shell(`echo $(setsid -f sh -c 'echo $$; exec sleep 1000 >&- 2>&-')`)
	command.KillOrphans = true
	out, err := command.Evaluate(t.Context(), evaluator.Call{})
	if err != nil {
		t.Fatal(err)
	}
	pid, err := strconv.Atoi(strings.TrimSpace(string(out.Stdout)))
	if err != nil || process.StatOf(pid) != (process.Stat{}) {
		t.Errorf("the daemon %q is %+v, %v", out.Stdout, process.StatOf(pid), err)
	}
}

func TestAProcessCanBeStoppedUnused(t *testing.T) {
	p, err := shell("cat").Start()
	if err != nil {
		t.Fatal(err)
	}
	wasRunning := !p.Exited()
	p.Stop()
	if !wasRunning || !p.Exited() {
		t.Errorf("it was running: %t, and has exited: %t", wasRunning, p.Exited())
	}
}

func TestAMissingInterpreterIsNamed(t *testing.T) {
	script := filepath.Join(t.TempDir(), "script")
	if err := os.WriteFile(script, []byte("#! /absent/python\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	_, err := process.Command{Argv: []string{script}}.Evaluate(t.Context(), evaluator.Call{})
	want := "Failed to execute function: " + script + ` needs the interpreter "/absent/python", which is missing`
	if fmt.Sprint(err) != want {
		t.Errorf("got %v", err)
	}
}

func TestStatOfThisProcess(t *testing.T) {
	got := process.StatOf(os.Getpid())
	name := filepath.Base(os.Args[0])
	want := process.Stat{Name: name[:min(len(name), 15)], Parent: os.Getppid(), Started: got.Started}
	if ticks, err := strconv.Atoi(got.Started); got != want || err != nil || ticks == 0 {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
