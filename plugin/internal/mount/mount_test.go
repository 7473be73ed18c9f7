package mount_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/mount"
)

// contents maps the name of each entry in an archive to a file's content or a link's target.
func contents(packed []byte) map[string]string {
	entries := map[string]string{}
	archive := tar.NewReader(bytes.NewReader(packed))
	for header, err := archive.Next(); err == nil; header, err = archive.Next() {
		content, _ := io.ReadAll(archive)
		entries[header.Name] = string(content) + header.Linkname
	}
	return entries
}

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
	want := map[string]string{"dir-0": "", "dir-0/a": "A", "dir-0/sub": "", "dir-0/sub/b": "B", "file-1": "1"}
	if diff := cmp.Diff(want, contents(packed)); diff != "" {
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
		t.Run(spec, func(t *testing.T) {
			if _, _, err := mount.Pack([]string{spec}); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		})
	}
}

func TestNestedMounts(t *testing.T) {
	t.Chdir(t.TempDir())
	files := fstest.MapFS{
		"outer/main":         {Data: []byte("main")},
		"outer/extra/hidden": {Data: []byte("hidden")},
		"outer/link":         {Data: []byte("extra"), Mode: fs.ModeSymlink},
		"inner/more":         {Data: []byte("more")},
		"one":                {Data: []byte("one")},
	}
	if err := os.CopyFS(".", files); err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		specs   []string
		mounts  []podspec.Mount
		entries map[string]string
		err     string
	}{
		"a directory hides what is below its mount point": {
			specs:  []string{"src=inner,dst=/r/extra", "src=outer,dst=/r"},
			mounts: []podspec.Mount{{Target: "/r"}},
			entries: map[string]string{
				"dir-0": "", "dir-0/main": "main", "dir-0/link": "extra", "dir-0/extra": "", "dir-0/extra/more": "more",
			},
		},
		"a file replaces a file, three deep": {
			specs:   []string{"src=inner,dst=/r", "src=inner,dst=/r/a/b", "src=one,dst=/r/a/b/more"},
			mounts:  []podspec.Mount{{Target: "/r"}},
			entries: map[string]string{"dir-0": "", "dir-0/more": "more", "dir-0/a/b": "", "dir-0/a/b/more": "one"},
		},
		"a longer name is not inside": {
			specs:   []string{"src=inner,dst=/r", "src=one,dst=/rr"},
			mounts:  []podspec.Mount{{Target: "/r"}, {Target: "/rr", File: true}},
			entries: map[string]string{"dir-0": "", "dir-0/more": "more", "file-1": "one"},
		},
		"the later of two at one target wins": {
			specs:   []string{"src=outer,dst=/r", "src=one,dst=/r/"},
			mounts:  []podspec.Mount{{Target: "/r", File: true}},
			entries: map[string]string{"file-0": "one"},
		},
		"inside a file": {
			specs: []string{"src=one,dst=/r", "src=inner,dst=/r/x"},
			err:   `"src=one,dst=/r": cannot mount /r/x inside it, because one is not a directory`,
		},
		"through a link": {
			specs: []string{"src=outer,dst=/r", "src=inner,dst=/r/link/x"},
			err:   `"src=outer,dst=/r": cannot mount /r/link/x inside it, because ` + filepath.Join("outer", "link") + " is not a directory",
		},
	} {
		t.Run(name, func(t *testing.T) {
			mounts, packed, err := mount.Pack(c.specs)
			if c.err != "" || err != nil {
				if fmt.Sprint(err) != c.err {
					t.Errorf("got %v, want %q", err, c.err)
				}
				return
			}
			if diff := cmp.Diff(c.mounts, mounts) + cmp.Diff(c.entries, contents(packed)); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestSourcesSkipsInvalidMounts(t *testing.T) {
	specs := []string{"src=a,dst=/a", "src=b,dst=relative", "source=c,target=/c,ro"}
	if diff := cmp.Diff([]string{"a", "c"}, mount.Sources(specs)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if mount.Check(specs[0]) != nil || mount.Check(specs[1]) == nil {
		t.Error("Check does not agree with Sources")
	}
}
