package mount_test

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/mount"
)

func TestPack(t *testing.T) {
	t.Chdir(t.TempDir())
	files := fstest.MapFS{"dir/a": {Data: []byte("A")}, "dir/sub/b": {Data: []byte("B")}, "one": {Data: []byte("1")}}
	if err := os.CopyFS(".", files); err != nil {
		t.Fatal(err)
	}
	mounts, packed, err := mount.Pack([]string{"type=bind,src=dir,dst=/data/", "source=one,target=/etc/one,readonly"})
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff([]podspec.Mount{{Target: "/data"}, {Target: "/etc/one", File: true}}, mounts); diff != "" {
		t.Error(diff)
	}
	got := map[string]string{}
	archive := tar.NewReader(bytes.NewReader(packed))
	for header, err := archive.Next(); err == nil; header, err = archive.Next() {
		content, _ := io.ReadAll(archive)
		got[header.Name] = string(content)
	}
	want := map[string]string{"dir-0": "", "dir-0/a": "A", "dir-0/sub": "", "dir-0/sub/b": "B", "file-1": "1"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestPackRefuses(t *testing.T) {
	for spec, want := range map[string]string{
		"type=volume,src=.,dst=/a":    "only type=bind",
		"src=.,dst=/a,rw=true":        "nothing is copied back",
		"src=.,dst=/a,readonly=false": "nothing is copied back",
		"src=.,dst=a":                 "ABSOLUTE_PATH",
		"src=.,dst=/":                 "ABSOLUTE_PATH",
		"dst=/a":                      "LOCAL_PATH",
		"src=absent,dst=/a":           "absent",
	} {
		if _, _, err := mount.Pack([]string{spec}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", spec, err, want)
		}
	}
}
