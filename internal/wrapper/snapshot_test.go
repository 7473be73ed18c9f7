//go:build linux

package wrapper

import (
	"os/exec"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func shell(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

func TestASnapshotUndoesEveryChange(t *testing.T) {
	const describe = `find . -printf '%p %y %m %l\n' | sort; find . -type f -printf '%p %T@\n' | sort; grep -r . . | sort`
	dir := t.TempDir()
	shell(t, dir, "mkdir -p mount/a/b outside; echo safe >outside/f; cd mount; "+
		"echo one >f; echo two >a/b/g; ln -s f link; touch empty")
	want := shell(t, dir, describe)
	s, err := (&snapshotter{room: maxSnapshot}).take(dir+"/mount", false)
	if err != nil {
		t.Fatal(err)
	}
	for _, change := range []string{
		"echo ONE >f", "echo ONE >f", "echo more >>empty", "touch new a/b/new", "rm -r a", "mv a z", "chmod 0 f a/b",
		"mkdir -p x/y; touch x/y/z; chmod 0 x/y x", "rm f; mkdir f", "ln -sf a link", "mkfifo pipe", "touch -d yesterday f",
		"rm f; ln -s ../outside/f f", "rm -r a; ln -s ../outside a", "rm f; ln a/b/g f",
	} {
		shell(t, dir+"/mount", change)
		if err := s.restore(); err != nil {
			t.Fatalf("%s: %v", change, err)
		}
		if diff := cmp.Diff(want, shell(t, dir, describe)); diff != "" {
			t.Fatalf("%s (-want +got):\n%s", change, diff)
		}
	}
}

func TestWhatWasTooLargeToKeepCannotBeRestored(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, "echo large >f")
	s, err := (&snapshotter{room: 3}).take(dir, false)
	if err != nil || s.restore() != nil {
		t.Fatal("an unchanged file needs no content: ", err)
	}
	shell(t, dir, "echo more >>f")
	if s.restore() == nil {
		t.Error("the change went unnoticed")
	}
}

func TestWhichMountsAreReset(t *testing.T) {
	mounts := mountTable{
		"/": true, "/proc": true, "/sys/fs/cgroup": true, "/dev/pts": true, "/dev/shm": true, "/etc/hosts": false,
		"/data": true, "/data/below": true, "/database": true, "/tmp": true,
	}
	got := slices.Sorted(slices.Values(mounts.toReset([]string{"data/"})))
	if diff := cmp.Diff([]string{"/database", "/dev/shm", "/tmp"}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
