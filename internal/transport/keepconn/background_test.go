//go:build unix

package keepconn

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/kubectl-fnrunner/fnrunner/internal/testcluster"
)

// ownRuntimeDir gives the test background processes of its own, and stops them when it ends.
func ownRuntimeDir(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("it starts processes")
	}
	dir, err := os.MkdirTemp("/tmp", "keep") //nolint:usetesting // a socket's path must be short
	must(t, err)
	t.Setenv("XDG_RUNTIME_DIR", dir)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
}

// keep joins a background process. The process ends by itself once the test has removed its socket.
func keep(t *testing.T, options Options, level int) *Client {
	t.Helper()
	log := ktesting.NewLogger(ktesting.NopTL{}, ktesting.NewConfig(ktesting.Verbosity(level)))
	c, err := Join(klog.NewContext(t.Context(), log), options)
	must(t, err)
	t.Cleanup(c.Close)
	must(t, c.Authenticate(t.Context()))
	return c
}

func onlyProcess(t *testing.T) Process {
	t.Helper()
	processes, err := List(t.Context())
	if err != nil || len(processes) != 1 {
		t.Fatalf("got %+v, %v", processes, err)
	}
	return processes[0]
}

func awaitNoFiles(t *testing.T) {
	t.Helper()
	testcluster.Await(t, "the process's files to be removed", func() bool {
		entries, err := os.ReadDir(userDir())
		return err == nil && len(entries) == 0
	})
}

func TestCommandsStartOneBackgroundProcess(t *testing.T) {
	ownRuntimeDir(t)
	api := fakeAPI(t, func(http.ResponseWriter, *http.Request) {})
	if processes, err := List(t.Context()); processes != nil || err != nil {
		t.Errorf("at first there are %v, %v", processes, err)
	}
	identity := Identity{Kubeconfig: "file", Context: "context", Version: "v1"}
	var commands sync.WaitGroup
	for range 3 {
		commands.Go(func() { keep(t, Options{Config: &rest.Config{Host: api}, Identity: identity, Keep: time.Hour}, 0) })
	}
	commands.Wait()
	p := onlyProcess(t)
	if diff := cmp.Diff(Status{Identity: identity, PID: p.PID, Idle: time.Hour}, p.Status); diff != "" || p.PID == os.Getpid() {
		t.Errorf("process %d (-want +got):\n%s", p.PID, diff)
	}
	for path, want := range map[string]fs.FileMode{userDir(): 0o700, p.Socket: 0o600, p.LogFile(): 0o600} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: got %v, %v", path, info, err)
		}
	}
	must(t, p.Stop(t.Context()))
	awaitNoFiles(t)
}

func TestTheLogShowsEachRequestAndNoSecret(t *testing.T) {
	ownRuntimeDir(t)
	api := fakeAPI(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "secret") })
	c := keep(t, Options{Config: &rest.Config{Host: api, BearerToken: "secret"}, Keep: time.Hour}, 9)
	if got := get(t, c, "/some/path?q=secret"); got != "200 secret" {
		t.Errorf("got %q", got)
	}
	text, err := os.ReadFile(onlyProcess(t).LogFile())
	must(t, err)
	has := func(phrase string) bool { return strings.Contains(string(text), phrase) }
	if !has("Received new credentials") || !has("/some/path") || has("secret") {
		t.Errorf("got:\n%s", text)
	}
}

func TestTheLogKeepsItsNewestLines(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	defer file.Close()
	log := &boundedFile{file: file}
	var all strings.Builder
	for i := range 3000 {
		line := fmt.Sprintf("%d %s\n", i, strings.Repeat("x", i))
		all.WriteString(line)
		_, err := log.Write([]byte(line))
		must(t, err)
	}
	kept, err := os.ReadFile(file.Name())
	must(t, err)
	if len(kept) > maxLogSize || len(kept) < maxLogSize/2 || !strings.HasSuffix(all.String(), string(kept)) {
		t.Errorf("got %d bytes, from %.20q", len(kept), kept)
	}
}

func TestAProcessEndsWhenIdleButNotDuringACommand(t *testing.T) {
	ownRuntimeDir(t)
	api := fakeAPI(t, func(http.ResponseWriter, *http.Request) {})
	c := keep(t, Options{Config: &rest.Config{Host: api}, Keep: time.Nanosecond}, 0)
	time.Sleep(3 * heartbeatPeriod)
	onlyProcess(t)
	c.Close()
	awaitNoFiles(t)
}

func TestAProcessThatDoesNotAnswer(t *testing.T) {
	ownRuntimeDir(t)
	api := fakeAPI(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })
	options := Options{Config: &rest.Config{Host: api}, Keep: time.Hour}
	c := keep(t, options, 0)
	pid := onlyProcess(t).PID
	must(t, syscall.Kill(pid, syscall.SIGSTOP))
	defer syscall.Kill(pid, syscall.SIGCONT) //nolint:errcheck // it is gone if the test passes
	if got := get(t, c, "/"); got != "200 hello" {
		t.Errorf("the command got %q", got)
	}
	p := onlyProcess(t)
	if diff := cmp.Diff(Process{Status: Status{PID: pid}, Socket: p.Socket, IsSilent: true}, p); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	must(t, p.Stop(t.Context()))
	testcluster.Await(t, "the process to be killed", func() bool { return errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) })
	awaitNoFiles(t)

	keep(t, options, 0)
	must(t, syscall.Kill(onlyProcess(t).PID, syscall.SIGKILL))
	testcluster.Await(t, "a dead process to leave the list", func() bool {
		processes, err := List(t.Context())
		return err == nil && len(processes) == 0
	})
	awaitNoFiles(t)
}

func TestADirectoryThatOthersCanUseIsRefused(t *testing.T) {
	ownRuntimeDir(t)
	must(t, os.Mkdir(userDir(), 0o700))
	must(t, os.Chmod(userDir(), 0o750))
	config := &rest.Config{Host: "http://cluster.test"}
	_, joinErr := Join(t.Context(), Options{Config: config, Keep: time.Hour})
	_, listErr := List(t.Context())
	for _, err := range []error{joinErr, listErr, Serve(t.Context(), socketOf("key"))} {
		if !strings.Contains(fmt.Sprint(err), "must be a directory that only you can use") {
			t.Errorf("got %v", err)
		}
	}
	share(t)
	must(t, os.Chmod(filepath.Dir(os.Getenv(SharedVariable)), 0o777))
	if c, err := Join(t.Context(), Options{Config: config}); c != nil || err != nil {
		t.Errorf("a shim's open socket gives %v, %v", c, err)
	}
}
