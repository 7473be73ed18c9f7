package steps

import (
	"context"
	"io"
	"os"
	"sync"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/workload"
	"github.com/kubectl-fnrunner/fnrunner/internal/process"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

// A Runtime implements pipeline.Runtime.
type Runtime struct {
	// Engine and Pool connect to the cluster when they are first called, so that local steps need none.
	Engine   func() (*engine.Engine, error)
	Pool     func() (*pool.Pool, error)
	Config   engine.Config
	Registry *image.Resolver

	// call is what every call carries beside its input.
	call evaluator.Call
	// If remote or pod is set, it takes the place of the Engine's own pods.
	remote    *engine.Remote
	pod       string
	countPods func() int
	// rules are for single steps. packs holds their mounts.
	rules []stepRule
	packs sync.Map
	// receivers maps each rule to the image repository of the first step that it matched.
	receivers sync.Map
}

// Close ends the connection to a runner.
func (r *Runtime) Close() {
	if r.remote != nil {
		r.remote.Close()
	}
}

// Open implements pipeline.Runtime.
func (r *Runtime) Open(ctx context.Context, fn pipeline.Function, config *yaml.Node) (evaluator.Evaluator, string, error) {
	name, call, err := r.NameOf(fn)
	if err != nil {
		return nil, "", err
	}
	opened, shown, err := r.open(ctx, fn.Exec, name)
	if err != nil {
		return nil, "", err
	}
	if inPods, ok := opened.(engine.PodEvaluator); ok {
		err = inPods.Prepare(ctx, config)
	}
	return flaggedFunction{Evaluator: opened, flags: call}, shown, err
}

func (r *Runtime) open(ctx context.Context, command string, name engine.Name) (evaluator.Evaluator, string, error) {
	switch {
	case command != "":
		argv, err := pipeline.SplitExec(command)
		return localCommand{Command: process.Command{Argv: argv, Env: os.Environ()}}, "", err
	case r.pod != "":
		pods, _ := workload.ParseName(r.pod) // it has been validated
		e, err := r.Engine()
		if err != nil {
			return nil, "", err
		}
		return e.OpenPods(pods), pods.String(), nil
	case r.remote != nil:
		return r.remote.Open(name)
	}
	// Report a bad name even where there is no cluster.
	if _, err := r.Config.Parse(name.Image); err != nil {
		return nil, "", err
	}
	e, err := r.Engine()
	if err != nil {
		return nil, "", err
	}
	return e.Open(ctx, name)
}

// ConnectEarly implements pipeline.Runtime.
func (r *Runtime) ConnectEarly(ctx context.Context, fn pipeline.Function) {
	if name, _, err := r.NameOf(fn); err == nil && fn.Image != "" && r.remote == nil {
		if e, err := r.Engine(); err == nil {
			e.ConnectEarly(ctx, name)
		}
	}
}

// Image implements pipeline.Runtime.
func (r *Runtime) Image(fn pipeline.Function) string {
	if fn.Exec != "" {
		return ""
	}
	if name, ok := workload.ParseName(r.pod); ok {
		return name.String()
	}
	return r.Config.Describe(engine.Name{Image: fn.Image, Tag: fn.Tag})
}

// CompleteConfig implements pipeline.Runtime.
func (*Runtime) CompleteConfig(fn pipeline.Function, config *yaml.Node, dir string) (*yaml.Node, error) {
	if !script.Is(fn.Image) {
		return config, nil
	}
	return script.Embed(config, dir)
}

// Explain implements pipeline.Runtime.
func (*Runtime) Explain(err error) error { return cli.Explain(err) }

// Renderer returns a Renderer of these functions.
func (r *Runtime) Renderer(progress io.Writer) pipeline.Renderer {
	isPure := !r.Config.Settings.Network && r.remote == nil
	return pipeline.Renderer{Runtime: r, Progress: progress, Replace: r.replacement, Pure: isPure, Pods: r.countPods}
}

// A localCommand is a function that runs on this machine, with the plugin's own environment.
type localCommand struct{ process.Command }

func (c localCommand) Evaluate(ctx context.Context, call evaluator.Call) (evaluator.Outcome, error) {
	out, err := c.Command.Evaluate(ctx, call)
	out.InputOnly = len(call.Env) == 0
	out.Inherited = c.Env
	return out, err
}

// A flaggedFunction gives each call the environment, files and time limit of the flags.
type flaggedFunction struct {
	evaluator.Evaluator
	flags evaluator.Call
}

func (f flaggedFunction) Evaluate(ctx context.Context, call evaluator.Call) (evaluator.Outcome, error) {
	call.Env = f.flags.Env
	call.Files = f.flags.Files
	call.Timeout = f.flags.Timeout
	return f.Evaluator.Evaluate(ctx, call)
}
