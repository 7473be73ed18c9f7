package shim

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// startAs starts a process of that name, which waits until end is called.
func startAs(t *testing.T, name string) (pid int, end func()) {
	t.Helper()
	program := filepath.Join(t.TempDir(), name)
	if err := os.Symlink("/bin/sh", program); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), program, "-c", "echo; read line")
	stdin, _ := cmd.StdinPipe()
	stdout, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	if _, err := stdout.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	end = func() {
		_ = stdin.Close()
		_ = cmd.Wait()
	}
	t.Cleanup(end)
	return cmd.Process.Pid, end
}

func useOwnRuntimeDir(t *testing.T) {
	t.Helper()
	dir, err := os.MkdirTemp("/tmp", "shim") // a longer path would be passed over
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	t.Setenv("XDG_RUNTIME_DIR", dir)
}

func TestOnlyARenderersStandInsShareDigests(t *testing.T) {
	useOwnRuntimeDir(t)
	for name, want := range map[string]bool{
		"kpt": true, "kubectl": true, "kustomize_5_8_1": true, "bash": false, "kubectl-watch": false, "kpt) S 1 (x": false,
	} {
		pid, _ := startAs(t, name)
		if got := DigestDir(pid) != ""; got != want {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
}

func TestDigestsLastAsLongAsTheirCaller(t *testing.T) {
	useOwnRuntimeDir(t)
	first, endFirst := startAs(t, "kpt")
	second, _ := startAs(t, "kpt")
	dir := DigestDir(first)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	if again, other := DigestDir(first), DigestDir(second); again != dir || other == dir {
		t.Fatalf("got %s and %s for one caller, and %s for another", dir, again, other)
	}
	if _, err := os.Stat(dir); err != nil {
		t.Fatalf("a running caller's digests: %v", err)
	}
	endFirst()
	DigestDir(second)
	if _, err := os.Stat(dir); !os.IsNotExist(err) {
		t.Fatalf("an ended caller's digests: got %v, want them gone", err)
	}
}
