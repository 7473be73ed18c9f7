package fnruntime

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"

	"sigs.k8s.io/kustomize/kyaml/fn/runtime/runtimeutil"
	"sigs.k8s.io/kustomize/kyaml/kio"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
)

// A Function is one KRM function. It is safe for concurrent use.
type Function struct {
	runtime *Runtime
	image   string

	mu sync.Mutex
	// opened is nil after a failure to resolve the image, so that the next call tries again.
	opened engine.Function
}

func (f *Function) open(ctx context.Context) (engine.Function, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.opened != nil {
		return f.opened, nil
	}
	opened, _, err := engine.New(f.runtime.config).Open(ctx, engine.Name{Image: f.image})
	if err != nil {
		return nil, err
	}
	if err := opened.Prepare(ctx, nil); err != nil {
		return nil, err
	}
	f.opened = opened
	return opened, nil
}

func (f *Function) evaluate(ctx context.Context, input []byte) (evaluator.Outcome, error) {
	opened, err := f.open(ctx)
	if err != nil {
		return evaluator.Outcome{}, err
	}
	out, err := opened.Evaluate(ctx, evaluator.Call{Stdin: input, Timeout: f.runtime.timeout})
	if _, isUnresolved := errors.AsType[engine.UnresolvedError](err); isUnresolved {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.opened = nil
	}
	return out, err
}

// Run gives the function a ResourceList, and writes the one that it returns. If
// the function fails, the error is an *ExitError, and what it wrote, such as its
// results, is still passed on. For any other error nothing is written.
func (f *Function) Run(ctx context.Context, stdin io.Reader, stdout io.Writer) error {
	input, err := krm.ReadAll(stdin)
	if err != nil {
		return err
	}
	out, err := f.evaluate(ctx, input)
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
