package steps

import (
	"cmp"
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

// A Runtime runs the functions of one command as its flags say: as local commands, in pods, or through a runner.
type Runtime struct {
	// Engine and Pool connect to the cluster when they are first called, so that local steps need none.
	Engine   func() (*engine.Engine, error)
	Pool     func() (*pool.Pool, error)
	Config   engine.Config
	Registry *image.Resolver

	// call holds the variables, files and time limit that the flags give to every call.
	call evaluator.Call
	// If remote or pod is set, it takes the place of the Engine's own pods.
	remote    *engine.Remote
	pod       string
	countPods func() int
	// rules are the flags for single steps. packs caches the archive of each set of mounts that they give.
	rules []stepRule
	packs sync.Map
	// receivers maps each rule to the receiverOf the first step that it matched.
	receivers sync.Map
}

// Close ends the connection to a runner.
func (r *Runtime) Close() {
	if r.remote != nil {
		r.remote.Close()
	}
}

// Resolve implements pipeline.Runtime. It runs before each call, so it also refuses a step that CheckSteps could not foresee.
func (r *Runtime) Resolve(fn pipeline.Function, config *yaml.Node, dir string) (string, *yaml.Node, error) {
	config, err := r.CompleteConfig(fn, config, dir)
	for _, rule := range r.rules {
		err = cmp.Or(err, r.checkReceiver(rule, fn, config))
	}
	return r.imageOf(fn), config, err
}

// Open returns a function and its image, and starts its pod without waiting. The config may be nil; a script's pod depends on it.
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
		return process.Command{Argv: argv, Env: os.Environ()}, "", err
	case r.pod != "":
		pods, _ := workload.ParseName(r.pod) // Ignore the error: the flag was validated earlier.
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

// ConnectEarly begins to connect to the pod that a function is likely to have. It creates none.
func (r *Runtime) ConnectEarly(ctx context.Context, fn pipeline.Function) {
	if name, _, err := r.NameOf(fn); err == nil && fn.Image != "" && r.remote == nil {
		if e, err := r.Engine(); err == nil {
			e.ConnectEarly(ctx, name)
		}
	}
}

// imageOf returns as much of a function's image as is known without asking a registry.
func (r *Runtime) imageOf(fn pipeline.Function) string {
	if fn.Exec != "" {
		return ""
	}
	if name, ok := workload.ParseName(r.pod); ok {
		return name.String()
	}
	return r.Config.Describe(engine.Name{Image: fn.Image, Tag: fn.Tag})
}

// CompleteConfig returns a script's function config with the files that it names in dir. Any other config stays as it is.
func (*Runtime) CompleteConfig(fn pipeline.Function, config *yaml.Node, dir string) (*yaml.Node, error) {
	if !script.Is(fn.Image) {
		return config, nil
	}
	return script.Embed(config, dir)
}

// Renderer returns a Renderer that runs its steps with this Runtime.
func (r *Runtime) Renderer(progress io.Writer) pipeline.Renderer {
	isPure := !r.Config.Settings.Network && r.remote == nil
	return pipeline.Renderer{Runtime: r, Progress: progress, Replace: r.replacement, Pure: isPure, Pods: r.countPods}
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
	out, err := f.Evaluator.Evaluate(ctx, call)
	return out, cli.Explain(err)
}
