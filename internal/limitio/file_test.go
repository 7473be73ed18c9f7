//go:build unix

package limitio_test

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/kubectl-fnrunner/fnrunner/internal/limitio"
)

func TestFiles(t *testing.T) {
	const limit = 1 << 20
	t.Chdir(t.TempDir())
	for _, err := range []error{
		os.WriteFile("full", make([]byte, limit), 0o644),
		os.WriteFile("large", make([]byte, limit+1), 0o644),
		syscall.Mkfifo("pipe", 0o644),
		os.Symlink("/dev/zero", "device"),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	const irregular = " is not a regular file, or a link to one; replace or delete it"
	for name, test := range map[string]struct {
		read       func(string, int) ([]byte, error)
		file, want string
	}{
		"found, at the limit": {limitio.ReadRegularFile, "full", "1048576 <nil>"},
		"found, too large":    {limitio.ReadRegularFile, "large", "0 large: it is over the limit of 1 MiB"},
		"found, a pipe":       {limitio.ReadRegularFile, "pipe", "0 pipe" + irregular},
		"found, a device":     {limitio.ReadRegularFile, "device", "0 device" + irregular},
		"found, gone":         {limitio.ReadRegularFile, "absent", "0 stat absent: no such file or directory"},
		"named, endless":      {limitio.ReadFile, "device", "0 device: it is over the limit of 1 MiB"},
		"named, absent":       {limitio.ReadFile, "absent", "0 open absent: no such file or directory"},
	} {
		t.Run(name, func(t *testing.T) {
			content, err := test.read(test.file, limit)
			if got := fmt.Sprint(len(content), " ", err); got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}
