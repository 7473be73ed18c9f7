package fnruntime

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/workload"

	"google.golang.org/grpc"
	"k8s.io/utils/lru"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/host"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/process"
)

// An engine is the runtime behind both New and NewHosted.
type engine struct {
	config host.Config
	// end stops the look-ups that go on in the background.
	end context.CancelFunc

	templates templateLoader
	// plans holds a *plan for each planKey.
	plans *lru.Cache
	// guesses holds a guess for each planKey.
	guesses    *lru.Cache
	evaluators firstListing
	configs    *cache[image.Config]
	tags       *cache[[]string]

	runnerMu sync.Mutex
	runner   *grpc.ClientConn
}

// NewHosted is for fnrunner's own programs. Its types are internal, so no other module can call it.
func NewHosted(config host.Config) host.Runtime {
	if config.Warn == nil {
		config.Warn = func(string) {}
	}
	if config.OnRecheckFailed == nil {
		config.OnRecheckFailed = func(ref image.Ref, err error) {
			config.Warn(fmt.Sprintf("%s may run an old version, since its tag could not be checked: %v", ref, err))
		}
	}
	life, end := context.WithCancel(context.Background())
	return &engine{
		config:  config,
		end:     end,
		plans:   lru.New(cacheSize),
		guesses: lru.New(cacheSize),
		configs: newCache[image.Config](life),
		tags:    newCache[[]string](life),
	}
}

func (e *engine) Close() {
	e.end()
	e.runnerMu.Lock()
	defer e.runnerMu.Unlock()
	if e.runner != nil {
		_ = e.runner.Close()
	}
}

func (e *engine) Open(ctx context.Context, name host.Name) (host.Function, error) {
	if len(name.Exec) > 0 {
		command := process.Command{Argv: name.Exec, Env: e.config.ExecEnv}
		return host.Function{Callable: alwaysReady{Evaluator: command}, Kind: host.Exec}, nil
	}
	if name.Pod != "" {
		return e.openPod(name.Pod)
	}
	ref, err := e.parse(name.Image)
	if err != nil {
		return host.Function{}, err
	}
	switch {
	case e.config.Runner != nil:
		return e.openRemote(ref, name.Tag)
	case script.Is(ref.String()):
		return e.openScript(ref, name.Tag)
	}
	return e.openImage(ctx, ref, name.Tag)
}

func (e *engine) Describe(name host.Name) string {
	if len(name.Exec) > 0 {
		return ""
	}
	if name.Pod != "" {
		parsed, _ := workload.ParseName(name.Pod)
		return parsed.String()
	}
	ref, err := e.parse(name.Image)
	switch {
	case err != nil:
		return name.Image
	case name.Tag != "":
		return ref.Repository() + ":" + name.Tag
	}
	return e.spelled(ref).String()
}

func (e *engine) parse(written string) (image.Ref, error) {
	if written == "" {
		return image.Parse(written)
	}
	return image.Parse(image.WithPrefix(written, e.config.Prefix))
}

func (e *engine) spelled(ref image.Ref) image.Ref {
	if e.config.SpellLatest && !script.Is(ref.String()) {
		return ref.WithLatest()
	}
	return ref
}

func (e *engine) openImage(ctx context.Context, ref image.Ref, tag string) (host.Function, error) {
	if err := e.checkAllowed(ctx, ref); err != nil {
		return host.Function{}, err
	}
	ref, err := e.resolveTag(ctx, ref, tag)
	if err != nil {
		return host.Function{}, err
	}
	name := e.spelled(ref).String()
	if e.config.Binaries != nil {
		if binary, ok := e.config.Binaries.Find(ref); ok {
			return host.Function{Callable: alwaysReady{Evaluator: binary}, Name: name, Kind: host.Exec}, nil
		}
	}
	if e.config.Pool == nil {
		return host.Function{}, evaluator.Errorf(evaluator.NotFound,
			"there is no binary for the function %q, and no pod evaluator", ref)
	}
	return host.Function{Callable: podFunction{engine: e, key: keyOf(ref)}, Name: name, Kind: host.Pod}, nil
}

func (e *engine) checkAllowed(ctx context.Context, ref image.Ref) error {
	if len(e.config.Allowed) == 0 {
		return nil
	}
	running, err := e.rewrite(ctx, ref)
	if err != nil {
		return err
	}
	return e.config.Allowed.Check(running)
}

func (e *engine) resolveTag(ctx context.Context, ref image.Ref, tag string) (image.Ref, error) {
	tagged, err := image.ResolveTag(ctx, ref, tag, e)
	// A host that has the binaries may have no way to their registry.
	if err != nil && e.config.Binaries != nil {
		if local, localErr := image.ResolveTag(ctx, ref, tag, e.config.Binaries); localErr == nil {
			return local, nil
		}
	}
	return tagged, err
}

// Tags implements image.TagLister, from memory.
func (e *engine) Tags(ctx context.Context, ref image.Ref, _ ...image.Credential) ([]string, error) {
	ref, err := e.rewrite(ctx, ref)
	if err != nil {
		return nil, err
	}
	maxAge := max(e.config.Recheck.MaxAge, image.DefaultRecheck.MaxAge)
	return e.tags.get(ctx, lookUp[[]string]{
		key:      ref.Repository(),
		isDue:    func(last time.Time) bool { return time.Since(last) > maxAge },
		load:     func(ctx context.Context) ([]string, error) { return e.config.Registry.Tags(ctx, ref) },
		onFailed: func(err error) { e.config.OnRecheckFailed(ref, err) },
	})
}

func (e *engine) openScript(ref image.Ref, tag string) (host.Function, error) {
	runtime, err := script.ParseImage(ref.String(), tag)
	if err != nil {
		return host.Function{}, &problem.Error{Reason: problem.InvalidImage, Err: err}
	}
	open := func(ctx context.Context, env script.Environment) (evaluator.Evaluator, error) {
		key, err := e.scriptKey(env)
		if err != nil {
			return nil, err
		}
		harness := podFunction{engine: e, key: key}
		return harness, harness.Prepare(ctx, nil)
	}
	return host.Function{Callable: script.Function{Runtime: runtime, Open: open}, Name: runtime.Image(), Kind: host.Script}, nil
}

func (e *engine) scriptKey(env script.Environment) (planKey, error) {
	ref, err := image.Parse(e.config.Scripts.Image(env.Runtime))
	if err != nil {
		return planKey{}, err
	}
	return planKey{ref: ref.WithLatest(), script: env}, nil
}

// alwaysReady is a function that has nothing to prepare.
type alwaysReady struct{ evaluator.Evaluator }

func (alwaysReady) Prepare(context.Context, *yaml.Node) error { return nil }
