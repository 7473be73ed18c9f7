// Package compat holds, in released/, the last release's command reference and a sample of each format that releases have stored.
//
// The tests of plugin check the commands, the journal and the receipt. Those of plugin/internal/cmd/cluster upgrade the
// installed objects of each release, and test/e2e uses the templates and the shim's file on a real cluster.
package compat

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/kustomize/kyaml/kio"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/fnruntime"
)

// These compile only while the released names keep their types.
var (
	_ func(*rest.Config, fnruntime.Options) (*fnruntime.Runtime, error)              = fnruntime.New
	_ func(*fnruntime.Runtime, context.Context, string) (*fnruntime.Function, error) = (*fnruntime.Runtime).Function
	_ func(*fnruntime.Runtime)                                                       = (*fnruntime.Runtime).Close
	_ func(*fnruntime.Function, context.Context, io.Reader, io.Writer) error         = (*fnruntime.Function).Run
	_ func(*fnruntime.Function, context.Context, *yaml.RNode) kio.Filter             = (*fnruntime.Function).Filter

	_ = []error{
		fnruntime.ErrInvalidImage, fnruntime.ErrImagePull, fnruntime.ErrNoWebhook, fnruntime.ErrUnreachable, fnruntime.ErrForbidden,
		fnruntime.ErrQuota, fnruntime.ErrNoPodInTime, fnruntime.ErrTimeout, fnruntime.ErrOutOfMemory, fnruntime.ErrNoOutput,
		&fnruntime.ExitError{Code: 1, Stderr: ""},
	}
)

func TestAProgramForTheReleasedLibraryRuns(t *testing.T) {
	runtime, err := fnruntime.New(&rest.Config{Host: "127.0.0.1:1"}, fnruntime.Options{
		Namespace: "ci", ImagePrefix: "registry.example", WrapperImage: "", Network: false,
		MaxPods: 1, Timeout: time.Second, Warn: func(string) {},
	})
	if err != nil {
		t.Fatal(err)
	}
	defer runtime.Close()
	if _, err := runtime.Function(t.Context(), "No Image"); !errors.Is(err, fnruntime.ErrInvalidImage) {
		t.Errorf("got %v", err)
	}
}
