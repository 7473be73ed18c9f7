package fnruntime

import (
	"bytes"
	"context"
	"io"
	"time"

	"sigs.k8s.io/kustomize/kyaml/fn/runtime/runtimeutil"
	"sigs.k8s.io/kustomize/kyaml/kio"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/host"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
)

// A Function is one KRM function. It is safe for concurrent use.
type Function struct {
	function host.Function
	timeout  time.Duration
}

// Run gives the function a ResourceList, and writes the one that it returns. If
// the function fails, the error is an *ExitError, and what it wrote, such as its
// results, is still passed on. For any other error nothing is written.
func (f *Function) Run(ctx context.Context, stdin io.Reader, stdout io.Writer) error {
	input, err := krm.ReadAll(stdin)
	if err != nil {
		return err
	}
	out, err := f.function.Evaluate(ctx, evaluator.Call{Stdin: input, Timeout: f.timeout})
	if err != nil {
		return publicError(err)
	}
	if out.OutOfMemory {
		return publicError(evaluator.ErrOutOfMemory)
	}
	// Its reader would take that for an order to delete every resource.
	if out.ExitCode == 0 && len(bytes.TrimSpace(out.Stdout)) == 0 {
		return ErrNoOutput
	}
	if _, err := stdout.Write(out.Stdout); err != nil {
		return err
	}
	if out.ExitCode != 0 {
		return &ExitError{Code: out.ExitCode, Stderr: string(out.Stderr)}
	}
	return nil
}

// Filter returns the function as a step of a kio.Pipeline. The config may be nil.
// Like kyaml's own function filters, it annotates a resource that has no path with one.
func (f *Function) Filter(ctx context.Context, config *yaml.RNode) kio.Filter {
	return kio.FilterFunc(func(resources []*yaml.RNode) ([]*yaml.RNode, error) {
		filter := runtimeutil.FunctionFilter{
			FunctionConfig: config,
			GlobalScope:    true,
			Run:            func(stdin io.Reader, stdout io.Writer) error { return f.Run(ctx, stdin, stdout) },
		}
		return filter.Filter(resources)
	})
}
