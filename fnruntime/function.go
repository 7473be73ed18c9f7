package fnruntime

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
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
	// opened is set to nil when the image cannot be resolved, so that the next call tries again with a new Engine.
	opened engine.PodEvaluator
}

func (f *Function) open(ctx context.Context) (engine.PodEvaluator, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.opened != nil {
		return f.opened, nil
	}
	opened, _, err := engine.ForCommand(f.runtime.config, engine.Command{}).Open(ctx, engine.Name{Image: f.image})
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

// Run gives the function a ResourceList, and writes the function's output. It does not look at the results in that
// output; Apply and Filter do.
//
// If the function exits with a code other than 0, the error is an *ExitError, and the output is still written.
// For any other error nothing is written.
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
	// A reader would take output with no data to mean that every resource was deleted.
	if out.IsSilent() {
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

// Apply runs the function on resources, and returns the resources and the results that it gave. The config may be nil.
// Like kyaml's own function filters, it adds a path annotation to a resource that has none.
//
// A result of severity "error", or of an unknown severity, makes Apply return a *ResultsError, even if the function
// exited with 0.
func (f *Function) Apply(ctx context.Context, resources []*yaml.RNode, config *yaml.RNode) ([]*yaml.RNode, []Result, error) {
	var results []Result
	run := func(stdin io.Reader, stdout io.Writer) error {
		var output bytes.Buffer
		exit := f.Run(ctx, stdin, &output)
		// Parse the output before kyaml does, since kyaml's errors quote it, and it may hold a Secret.
		reply, err := krm.ParseReply(output.Bytes())
		if err != nil && exit != nil {
			return exit
		}
		if err != nil {
			return err
		}
		for _, result := range reply.Results {
			results = append(results, result.Result)
		}
		if _, err := output.WriteTo(stdout); err != nil {
			return err
		}
		if slices.ContainsFunc(results, Result.IsError) || (exit != nil && len(results) > 0) {
			return &ResultsError{Results: results, exit: exit}
		}
		if exit == nil && !reply.HasItems() {
			return fmt.Errorf("%w: its ResourceList has no items field", ErrNoOutput)
		}
		return exit
	}
	filter := runtimeutil.FunctionFilter{FunctionConfig: config, GlobalScope: true, Run: run}
	output, err := filter.Filter(resources)
	return output, results, err
}

// Filter returns Apply as a step of a kio.Pipeline. If the function fails, its results are in a *ResultsError.
// If it succeeds, its warnings go to Options.Warn.
func (f *Function) Filter(ctx context.Context, config *yaml.RNode) kio.Filter {
	return kio.FilterFunc(func(resources []*yaml.RNode) ([]*yaml.RNode, error) {
		output, results, err := f.Apply(ctx, resources, config)
		if err != nil {
			return output, err
		}
		for _, result := range results {
			if warn := f.runtime.config.Warn; warn != nil && result.IsFinding() {
				warn(f.image + ": " + result.String())
			}
		}
		return output, nil
	})
}
