package testcluster

import (
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
)

var writeWrapperArchive = sync.OnceValue(func() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	path := filepath.Join(filepath.Dir(self), "fnrunner-wrapper-"+runtime.GOARCH+".tar.gz")
	return os.WriteFile(path, []byte("A Node checks this file's checksum, and runs the wrapper in the test's process."), 0o644)
})

// UseFromPlugin points the plugin at a Node, as a user's environment would: it sets KUBECONFIG and the cache's directories.
// It also puts a wrapper archive beside the test binary, which the plugin uploads where there is no webhook.
func (n *Node) UseFromPlugin(t *testing.T) {
	t.Helper()
	if err := writeWrapperArchive(); err != nil {
		t.Fatal(err)
	}
	t.Setenv("KUBECONFIG", Kubeconfig(t, n.Namespace))
	t.Setenv("KUBECACHEDIR", t.TempDir())
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
}
