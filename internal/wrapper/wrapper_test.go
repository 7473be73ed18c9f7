//go:build linux

package wrapper_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/porchpb"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/wrapperpb"
	"github.com/kubectl-fnrunner/fnrunner/internal/wrapper"
)

// The wrapper owns its process, so each test starts this binary again as one.
func TestMain(m *testing.M) {
	if os.Getenv("BE_WRAPPER") == "" {
		os.Exit(m.Run())
	}
	ctx, stop := signal.NotifyContext(context.Background(), wrapper.StopSignals()...)
	err := wrapper.Run(ctx, os.Stderr, os.Args)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for a timer")
	}
}

func command(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env = append(os.Environ(), "BE_WRAPPER=1")
	return cmd
}

// A server is a wrapper whose function is a shell, so each call's input is its script.
type server struct {
	*testing.T
	evaluator.Client
	cmd *exec.Cmd
	dir string
}

func (s *server) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func start(t *testing.T, env ...string) *server { return startProgram(t, os.Args[0], env...) }

func startProgram(t *testing.T, program string, env ...string) *server {
	t.Parallel()
	s := &server{T: t, dir: t.TempDir()}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	s.must(err)
	address := listener.Addr().(*net.TCPAddr)
	s.must(listener.Close())
	s.cmd = command(t, "--port", strconv.Itoa(address.Port), "-max-request-body-size=1000", "--verbosity", "0", "--", "sh")
	s.cmd.Dir = s.dir
	s.cmd.Env = append(append(s.cmd.Env, "FNRUNNER_LOOPBACK_ONLY=true"), env...)
	s.cmd.Path, _ = filepath.Abs(program)
	// The race detector reports on stderr, and a killed process has no exit code to tell of it.
	var stderr bytes.Buffer
	s.cmd.Stderr = &stderr
	s.cmd.Cancel = func() error { return s.cmd.Process.Signal(syscall.SIGTERM) }
	s.cmd.WaitDelay = time.Second
	s.must(s.cmd.Start())
	t.Cleanup(func() {
		_ = s.cmd.Wait()
		if strings.Contains(stderr.String(), "DATA RACE") {
			t.Errorf("in the wrapper: %s", &stderr)
		}
	})
	s.await("the port", func() bool {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address.String())
		return err == nil && conn.Close() == nil
	})
	conn, err := grpc.NewClient(address.String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	s.must(err)
	t.Cleanup(func() { _ = conn.Close() })
	s.Conn = conn
	return s
}

func (s *server) await(what string, done func() bool) {
	s.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatal("gave up waiting for ", what)
		}
	}
}

func (s *server) run(script string) (evaluator.Outcome, error) {
	return s.Evaluate(s.Context(), evaluator.Call{Stdin: []byte(script)})
}

// pid waits for the script to write a process id to the file "pid".
func (s *server) pid() string {
	var pid []byte
	s.await("the function", func() bool { pid, _ = os.ReadFile(filepath.Join(s.dir, "pid")); return len(pid) > 0 })
	return strings.TrimSpace(string(pid))
}

// awaitGone is not content with a zombie.
func (s *server) awaitGone(pid string) {
	s.await("the end of process "+pid, func() bool { _, err := os.Stat("/proc/" + pid); return err != nil })
}

func TestRunCarriesEverything(t *testing.T) {
	s := start(t)
	out, err := s.Evaluate(
		t.Context(),
		evaluator.Call{
			Stdin: []byte(`head -c 9000000 /dev/zero; echo "$A$FNRUNNER_LOOPBACK_ONLY" >&2; kill -9 $$`),
			Env:   []string{"A=a"},
		},
	)
	s.must(err)
	if len(out.Stdout) != 9000000 || string(out.Stderr) != "a\n" || out.ExitCode != 137 {
		t.Errorf("got %d bytes, %q, exit code %d", len(out.Stdout), out.Stderr, out.ExitCode)
	}
	out, err = s.run(`echo first >&2; head -c 9000000 /dev/zero >&2; echo last >&2`)
	text := string(out.Stderr)
	if err != nil || len(text) > 2<<20 || !strings.HasPrefix(text, "first") || !strings.HasSuffix(text, "last\n") {
		t.Errorf("got %d bytes of stderr, %v", len(text), err)
	}
}

func TestACallReportsItsCPUTimeAndNotItsWait(t *testing.T) {
	s := start(t)
	// The function does not wait for this child, which the kernel stops after a second of CPU time.
	computing, err := s.run("output=$( (ulimit -t 1; while :; do :; done) & )")
	s.must(err)
	waiting, err := s.run("sleep 0.5")
	s.must(err)
	if waiting.CPUTime <= 0 || waiting.CPUTime > time.Second/4 || computing.CPUTime < time.Second/2 {
		t.Errorf("got %s for a wait, and %s for an orphan that computes", waiting.CPUTime, computing.CPUTime)
	}
}

func TestPorchProtocol(t *testing.T) {
	s := start(t)
	for script, want := range map[string]struct {
		code codes.Code
		text string
	}{
		`echo kind: ResourceList; echo log >&2`: {codes.OK, "kind: ResourceList\nlog\n"},
		`echo '{"kind":"ResourceList"}'`:        {codes.OK, `"kind"`},
		`true`:                                  {codes.Internal, `failed to parse the output of function "fn": it is empty`},
		`printf 'a:\n  kind: ResourceList'`:     {codes.Internal, "it is not a ResourceList"},
		`yes`:                                   {codes.ResourceExhausted, "limit of 4000 bytes; raise --max-request-body-size"},
		strings.Repeat("#", 1001):               {codes.ResourceExhausted, "1001 bytes"},
		`printf 'results:\n- message: bad\nkind: ResourceList\n'; echo why >&2; exit 3`: {
			codes.Internal, "failed to evaluate function \"fn\": exit code 3\n[info]: bad\nstderr: why",
		},
	} {
		reply, err := porchpb.NewFunctionEvaluatorClient(s.Conn).
			EvaluateFunction(t.Context(), &porchpb.EvaluateFunctionRequest{ResourceList: []byte(script), Image: "fn"})
		got := string(reply.GetResourceList()) + string(reply.GetLog()) + status.Convert(err).Message()
		if status.Code(err) != want.code || !strings.Contains(got, want.text) {
			t.Errorf("%.40s: got %s, %q; want %v", script, status.Code(err), got, want)
		}
	}
	out, err := evaluator.Porch{
		Conn: s.Conn,
	}.Evaluate(t.Context(), evaluator.Call{Stdin: []byte(`echo results: [x]; echo why >&2; exit 3`)})
	s.must(err)
	if out.ExitCode != 3 || string(out.Stderr) != "why\n" || !strings.HasSuffix(string(out.Stdout), "results:\n- x\n") {
		t.Errorf("the details give %+v", out)
	}
	health, err := grpc_health_v1.NewHealthClient(s.Conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	s.must(err)
	if health.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
		t.Error(health)
	}
}

func TestCancelKillsTheGroup(t *testing.T) {
	s := start(t)
	ctx, cancel := context.WithCancel(t.Context())
	go func() { _, _ = s.Evaluate(ctx, evaluator.Call{Stdin: []byte("sleep 1000 & echo $! >pid; wait")}) }()
	pid := s.pid()
	cancel()
	s.awaitGone(pid)
}

func TestTimeoutKillsTheGroup(t *testing.T) {
	skipIfShort(t)
	s := start(t)
	_, err := s.Evaluate(t.Context(), evaluator.Call{Stdin: []byte("sleep 1000 & echo $! >pid; wait"), Timeout: 3 * time.Second})
	if evaluator.KindOf(err) != evaluator.TimedOut {
		t.Fatal(err)
	}
	s.awaitGone(s.pid())
}

func TestOrphansAreReapedAndExitCodesKept(t *testing.T) {
	s := start(t, "FNRUNNER_CONCURRENCY=0")
	var calls sync.WaitGroup
	for code := range 40 {
		calls.Go(func() {
			if out, err := s.run(fmt.Sprintf("(sleep 1000 & echo $! >pid); exit %d", code)); err != nil || out.ExitCode != code {
				t.Errorf("got %d, %v; want %d", out.ExitCode, err, code)
			}
		})
	}
	calls.Wait()
	s.awaitGone(s.pid())
}

func TestAnyStopSignalDrains(t *testing.T) {
	const systemds = syscall.Signal(37)
	for _, stop := range []syscall.Signal{syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGWINCH, syscall.SIGUSR1, systemds} {
		t.Run(stop.String(), func(t *testing.T) { testDrain(t, stop) })
	}
}

func testDrain(t *testing.T, stop syscall.Signal) {
	// A Service named fnrunner-health sets that variable.
	s := start(t, "FNRUNNER_CONCURRENCY=0", "FNRUNNER_HEALTH_PORT=tcp://10.0.0.1:80")
	done := make(chan string)
	go func() {
		out, err := s.run("echo $$ >pid; until [ -e go ]; do sleep 0.05; done; echo finished")
		done <- fmt.Sprint(string(out.Stdout), err)
	}()
	s.pid()
	s.must(s.cmd.Process.Signal(stop))
	s.await("new calls to be refused", func() bool {
		_, err := s.run("true")
		lost, ok := errors.AsType[*evaluator.LostError](err)
		return ok && !lost.Started
	})
	s.must(os.WriteFile(filepath.Join(s.dir, "go"), nil, 0o600))
	if got := <-done; got != "finished\n<nil>" {
		t.Error(got)
	}
	s.must(s.cmd.Wait())
}

func TestIdleExitDespiteProbes(t *testing.T) {
	skipIfShort(t)
	s := start(t, "FNRUNNER_IDLE_TIMEOUT=3s")
	_, err := s.run("true")
	s.must(err)
	s.await("retirement", func() bool { _, err := s.Status(t.Context(), new(wrapperpb.StatusRequest)); return err != nil })
	s.must(s.cmd.Wait())
}

func TestBusyAndWrongPod(t *testing.T) {
	s := start(t, "FNRUNNER_CONCURRENCY=1", "FNRUNNER_POD_UID=mine")
	go func() { _, _ = s.run("echo $$ >pid; sleep 1000") }()
	pid, _ := strconv.Atoi(s.pid())
	defer syscall.Kill(-pid, syscall.SIGKILL) //nolint:errcheck // it may be gone
	_, err := (evaluator.Client{Conn: s.Conn, MaxWait: time.Millisecond}).Evaluate(t.Context(), evaluator.Call{})
	if !errors.Is(err, evaluator.ErrBusy) {
		t.Errorf("got %v, want ErrBusy", err)
	}
	_, err = (evaluator.Client{Conn: s.Conn, PodUID: "other"}).Evaluate(t.Context(), evaluator.Call{})
	if !strings.Contains(fmt.Sprint(err), "this is pod mine") {
		t.Errorf("got %v, want a refusal", err)
	}
}

func TestCopyCanBeRepeatedAndArgvIsRequired(t *testing.T) {
	dir := t.TempDir()
	for range 2 {
		if out, err := command(t, "copy", dir).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	cmd := command(t, "--port", "1", "--")
	cmd.Path = filepath.Join(dir, "wrapper-server")
	if out, _ := cmd.CombinedOutput(); !strings.Contains(string(out), "no function to run") {
		t.Errorf("the copy says %q", out)
	}
	if info, err := os.Stat(cmd.Path); err != nil || info.Mode() != 0o555 {
		t.Errorf("got %v, %v", info, err)
	}
}

func TestSpareProcessChangesNothingThatACallSees(t *testing.T) {
	skipIfShort(t)
	scratch := t.TempDir()
	s := start(t, "FNRUNNER_PRESTART=true", "FNRUNNER_NO_NETWORK=true", "FNRUNNER_CONCURRENCY=1", "FNRUNNER_SCRATCH_DIR="+scratch)
	children := func() (pids []string) {
		lists, _ := filepath.Glob("/proc/[0-9]*/stat")
		for _, name := range lists {
			if stat, _ := os.ReadFile(name); strings.Contains(string(stat), fmt.Sprintf("(sh) S %d ", s.cmd.Process.Pid)) {
				pids = append(pids, filepath.Base(filepath.Dir(name)))
			}
		}
		return pids
	}
	call := func(env ...string) string {
		out, err := s.Evaluate(t.Context(), evaluator.Call{Stdin: []byte(`echo "$$ $A" $(ls $TMPDIR); touch $TMPDIR/left`), Env: env})
		s.must(err)
		return strings.TrimSpace(string(out.Stdout))
	}
	s.await("a call that the spare serves", func() bool {
		call()
		time.Sleep(300 * time.Millisecond)
		spares := children()
		return len(spares) == 1 && call() == spares[0]
	})
	if _, seen, _ := strings.Cut(call("A=own"), " "); seen != "own" {
		t.Errorf("a call with an environment saw %q", seen)
	}
	if seen := call(); strings.Contains(seen, " ") {
		t.Errorf("the call after it saw %q", seen)
	}
	s.await("the spare to expire", func() bool { return len(children()) == 0 })
}

func TestAPodThatCannotBeEmptiedRetires(t *testing.T) {
	scratch := filepath.Join(t.TempDir(), "above", "scratch")
	if err := os.MkdirAll(scratch, 0o755); err != nil {
		t.Fatal(err)
	}
	s := start(t, "FNRUNNER_SCRATCH_DIR="+scratch)
	done := make(chan error)
	go func() {
		// A file takes the place of the directory that holds the scratch directory.
		_, err := s.run(`echo $$ >pid; until [ -e go ]; do sleep 0.05; done
			above=$(dirname $TMPDIR); rm -r $above; touch $above`)
		done <- err
	}()
	s.pid()
	go func() { _, err := s.run("true"); done <- err }()
	s.await("the second call", func() bool {
		reply, _ := s.Status(t.Context(), new(wrapperpb.StatusRequest))
		return reply.GetCallsActive() == 2
	})
	s.must(os.WriteFile(filepath.Join(s.dir, "go"), nil, 0o600))
	first := <-done
	second := <-done
	lost, ok := errors.AsType[*evaluator.LostError](errors.Join(first, second))
	if !ok || lost.Started || (first != nil && second != nil) {
		t.Errorf("got %v and %v, want one success, and one call that never began", first, second)
	}
	s.must(s.cmd.Wait())
}

func TestAnOversizeRequestIsRefusedByItsHeader(t *testing.T) {
	s := start(t)
	_, err := porchpb.NewFunctionEvaluatorClient(s.Conn).
		EvaluateFunction(t.Context(), &porchpb.EvaluateFunctionRequest{ResourceList: make([]byte, 8<<20)})
	// These are gRPC's words, from before it reads the message.
	if status.Code(err) != codes.ResourceExhausted || !strings.Contains(err.Error(), "larger than max") {
		t.Errorf("got %v", err)
	}
}

func TestConcurrentCallsHaveTheirOwnDirectories(t *testing.T) {
	scratch := t.TempDir()
	s := start(t, "FNRUNNER_CONCURRENCY=2", "FNRUNNER_SCRATCH_DIR="+scratch)
	done := make(chan error)
	go func() {
		_, err := s.run(`touch "$HOME/mine"; echo $$ >pid; until [ -e go ]; do sleep 0.05; done; rm "$TMPDIR/mine"`)
		done <- err
	}()
	s.pid()
	for range 2 {
		s.await("only two directories", func() bool {
			out, err := s.run(`ls -A "$TMPDIR"; ls "$TMPDIR/.." | wc -l; touch "$TMPDIR/left"`)
			return err == nil && string(out.Stdout) == "2\n"
		})
	}
	s.must(os.WriteFile(filepath.Join(s.dir, "go"), nil, 0o600))
	s.must(<-done)
	s.await("the reset", func() bool {
		entries, err := os.ReadDir(scratch)
		return err == nil && len(entries) == 0
	})
}

func TestTheImagesFilesComeBackFromTheirSeed(t *testing.T) {
	tools := t.TempDir()
	dir := filepath.Join(t.TempDir(), "a dir")
	file := filepath.Join(dir, "rules")
	copier := command(t, "copy", tools)
	if err := errors.Join(copier.Run(), os.Mkdir(dir, 0o755), os.WriteFile(file, []byte("own"), 0o644)); err != nil {
		t.Fatal(err)
	}
	absent := filepath.Join(t.TempDir(), "absent")
	seed := command(t, "seed", dir, absent)
	seed.Path = filepath.Join(tools, "wrapper-server")
	// Then empty volumes hide both directories.
	if err := errors.Join(seed.Run(), os.Remove(file), os.Mkdir(absent, 0o755)); err != nil {
		t.Fatal(err)
	}
	s := startProgram(t, seed.Path)
	for range 2 {
		out, err := s.run(fmt.Sprintf("cat %[1]q; echo changed >%[1]q", file))
		if err != nil || string(out.Stdout) != "own" {
			t.Errorf("got %q, %v", out.Stdout, err)
		}
	}
}

func TestHelperCommands(t *testing.T) {
	s := start(t)
	address := s.Conn.(*grpc.ClientConn).Target()
	tools := t.TempDir()
	s.must(command(t, "copy", tools).Run())
	for name, c := range map[string]struct {
		args   []string
		stdout string
		stderr string
	}{
		"echo":                 {args: []string{"wrapper-server", "echo"}, stdout: "input"},
		"a health check":       {args: []string{"/bin/grpc-health-probe", "-addr", address, "-rpc-timeout", "1m"}},
		"a probe with no port": {args: []string{"grpc-health-probe", "-addr", "127.0.0.1"}, stderr: "Unavailable"},
		"Porch's cp":           {args: []string{"cp", "-a", tools + "/.", t.TempDir()}},
		"any other cp":         {args: []string{"cp", "a", "b"}, stderr: "this cp supports only"},
		"reach with no port":   {args: []string{"wrapper-server", "reach", "127.0.0.1"}, stderr: "missing port"},
	} {
		t.Run(name, func(t *testing.T) {
			cmd := command(t)
			cmd.Args = c.args
			cmd.Stdin = strings.NewReader("input")
			var stderr strings.Builder
			cmd.Stderr = &stderr
			out, err := cmd.Output()
			if string(out) != c.stdout || (err == nil) != (c.stderr == "") || !strings.Contains(stderr.String(), c.stderr) {
				t.Errorf("got %q and %q, %v", out, &stderr, err)
			}
		})
	}
}

// A firstWrite sends what is written first, and drops the rest.
type firstWrite chan string

func (w firstWrite) Write(text []byte) (int, error) {
	select {
	case w <- string(text):
	default:
	}
	return len(text), nil
}

func TestASlowFunctionsStderrArrivesWhileItRuns(t *testing.T) {
	skipIfShort(t)
	s := start(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	live := make(firstWrite, 1)
	go func() {
		_, _ = s.Evaluate(ctx, evaluator.Call{Stdin: []byte("echo working >&2; sleep 1000"), LiveStderr: live})
	}()
	if got := <-live; got != "working\n" {
		t.Errorf("got %q", got)
	}
}
