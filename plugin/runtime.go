package plugin

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/internal/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/process"
	"github.com/kubectl-fnrunner/fnrunner/internal/script"
)

// A functionRuntime runs functions as the flags say: images in pods, and
// executables here. It connects to the cluster for the first image.
type functionRuntime struct {
	*session
	pods  *podFlags
	calls *callFlags
	// prefix completes short names, and spellLatest has a missing tag written out, as render does.
	prefix      string
	spellLatest bool

	// backoff is how long a failed start answers for later calls.
	backoff time.Duration

	settings podspec.Settings
	call     evaluator.Call
	images   *image.Resolver
	template *podspec.Template
	pool     *pool.Pool
	runner   func() (*grpc.ClientConn, error)
	// opening is held to open a function, which steps that overlap do for a script or after a condition.
	opening sync.Mutex
	opened  map[[2]string]opened
}

type opened struct {
	evaluator evaluator.Evaluator
	image     string
}

// newRuntime checks the flags, and touches nothing but local files.
func (s *session) newRuntime(pods *podFlags, calls *callFlags) (*functionRuntime, error) {
	r := &functionRuntime{session: s, pods: pods, calls: calls, backoff: time.Hour, opened: map[[2]string]opened{}, runner: sync.OnceValues(calls.runner.connect)}
	settings, warnings, settingsErr := pods.settings()
	s.console.warn(warnings...)
	call, callErr := calls.apply(&settings)
	registries, registryErr := pods.registry.options()
	var prefixErr error
	if r.prefix = cmp.Or(pods.prefix, os.Getenv("KPT_IMAGE_PREFIX"), image.DefaultPrefix); strings.Contains(r.prefix, "://") || strings.ContainsAny(r.prefix, "?#") {
		prefixErr = fmt.Errorf("the image prefix %q must be REGISTRY/PATH, with no scheme, ? or #", r.prefix)
	}
	// With an explicit command there is no digest to compare, so only a new pod pulls anew.
	if calls.fresh = calls.fresh || calls.pod == "" && settings.PullPolicy == corev1.PullAlways && len(settings.Entrypoint) > 0; calls.fresh {
		// The short life is for the case that this process is killed.
		settings.Salt, settings.TTL = rand.Text(), cmp.Or(settings.TTL, 2*time.Minute)
	}
	registries.Keychain = authn.DefaultKeychain
	r.settings, r.call, r.images = settings, call, image.NewResolver(registries)
	return r, errors.Join(settingsErr, callErr, registryErr, prefixErr)
}

// Open implements pipeline.Runtime.
func (r *functionRuntime) Open(ctx context.Context, fn pipeline.Function) (evaluator.Evaluator, string, error) {
	if fn.Exec != "" {
		argv, err := pipeline.SplitExec(fn.Exec)
		return withCall{process.Command{Argv: argv, Env: os.Environ()}, r.call}, "", err
	}
	if address := r.calls.runner.address; address != "" {
		conn, err := r.runner()
		ref := image.WithPrefix(fn.Image, r.prefix)
		if fn.Tag == "" && r.spellLatest {
			ref = image.WithLatest(ref)
		}
		return withCall{viaRunner{evaluator.Porch{Conn: conn, Image: ref, Tag: fn.Tag}, address}, r.call}, ref, err
	}
	if script.Is(fn.Image) {
		runtime, err := script.ParseImage(fn.Image, fn.Tag)
		return script.Function{Runtime: runtime, Open: r.openScript}, runtime.Image(), err
	}
	r.opening.Lock()
	defer r.opening.Unlock()
	key := [2]string{fn.Image, fn.Tag}
	if _, ok := r.opened[key]; !ok {
		function, ref, err := r.function(ctx, fn)
		if err != nil {
			return nil, "", err
		}
		function.Prepare()
		r.opened[key] = opened{withCall{function, r.call}, ref}
	}
	return r.opened[key].evaluator, r.opened[key].image, nil
}

// Image implements pipeline.Runtime.
func (r *functionRuntime) Image(fn pipeline.Function) string {
	if fn.Exec != "" {
		return ""
	}
	if r.calls.pod != "" {
		return "pod/" + r.calls.pod
	}
	ref := image.WithPrefix(fn.Image, r.prefix)
	if fn.Tag != "" {
		repository, _, _ := image.Split(ref)
		return repository + ":" + fn.Tag
	}
	if r.spellLatest && !script.Is(ref) {
		return image.WithLatest(ref)
	}
	return ref
}

func (r *functionRuntime) openScript(ctx context.Context, env script.Environment) (evaluator.Evaluator, error) {
	r.opening.Lock()
	defer r.opening.Unlock()
	spec, err := r.scriptSpec(ctx, env)
	if err == nil {
		err = r.openPool()
	}
	if err != nil {
		return nil, err
	}
	function := r.pool.Function(spec, r.policy(spec.Image))
	function.Prepare()
	return withCall{function, r.call}, nil
}

func (r *functionRuntime) scriptSpec(ctx context.Context, env script.Environment) (*podspec.Spec, error) {
	settings, err := r.pods.scripts.Shape(env, r.settings)
	if err != nil {
		return nil, err
	}
	return r.build(ctx, r.pods.scripts.Image(env.Runtime), settings)
}

func (r *functionRuntime) function(ctx context.Context, fn pipeline.Function) (*pool.Function, string, error) {
	if r.calls.pod != "" {
		if err := r.openPool(); err != nil {
			return nil, "", err
		}
		function, err := r.pool.Attach(ctx, r.calls.pod)
		return function, "pod/" + r.calls.pod, err
	}
	ref, err := r.name(ctx, fn)
	if err != nil {
		return nil, "", err
	}
	r.guess(ref)
	spec, err := r.spec(ctx, ref)
	if err == nil {
		err = r.openPool()
	}
	if err != nil {
		return nil, "", err
	}
	r.anticipate(spec)
	return r.pool.Function(spec, r.policy(ref)), ref, nil
}

// guess begins to connect to the pod that an image has where there is no template, as in most namespaces.
func (r *functionRuntime) guess(ref string) {
	if r.template != nil || r.pods.template+r.pods.templateFile+r.calls.runner.address != "" || script.Is(ref) {
		return
	}
	if spec, _, err := podspec.Build(image.WithLatest(ref), podspec.Template{Source: podspec.BuiltIn}, r.settings); err == nil {
		r.anticipate(spec)
	}
}

func (r *functionRuntime) anticipate(spec *podspec.Spec) {
	if c, err := r.connect(); err == nil && !r.calls.fresh {
		c.router.Anticipate(spec.Pod(c.namespace, 0, false))
	}
}

func (r *functionRuntime) policy(ref string) pool.Policy {
	policy := pool.Policy{MaxPods: r.pods.maxPods, Disposable: r.calls.fresh, Presume: true}
	if r.settings.PullPolicy == corev1.PullAlways {
		policy.Recheck = pool.Always
	} else if r.settings.PullPolicy != corev1.PullNever && image.Floats(ref) {
		policy.Recheck = pool.IfStale
	}
	return policy
}

func (r *functionRuntime) name(ctx context.Context, fn pipeline.Function) (string, error) {
	written := image.WithPrefix(fn.Image, r.prefix)
	ref, err := image.WithTag(ctx, written, fn.Tag, r.images)
	// kpt's eval ignores --tag, so scripts that work with it must not begin to fail.
	if errors.Is(err, image.ErrNoVersions) && !r.spellLatest {
		r.console.warn(fmt.Sprintf("%v; running %s", err, image.WithLatest(written)))
		return written, nil
	} else if r.spellLatest {
		ref = image.WithLatest(ref)
	}
	return ref, err
}

func (r *functionRuntime) spec(ctx context.Context, ref string) (*podspec.Spec, error) {
	if !script.Is(ref) {
		return r.build(ctx, ref, r.settings)
	}
	runtime, err := script.ParseImage(ref, "")
	if err != nil {
		return nil, err
	}
	return r.scriptSpec(ctx, script.Environment{Runtime: runtime})
}

func (r *functionRuntime) build(ctx context.Context, ref string, settings podspec.Settings) (*podspec.Spec, error) {
	if _, err := image.Parse(ref); err != nil {
		return nil, err
	}
	if r.template == nil {
		template, err := r.pods.loadTemplate(ctx, r.session)
		if r.console.warn(template.Warnings...); err != nil {
			return nil, err
		}
		r.template = &template
	}
	// Both spellings of "latest" share a pod.
	spec, warnings, err := podspec.Build(image.WithLatest(ref), *r.template, settings)
	r.console.warn(warnings...)
	return spec, err
}

func (r *functionRuntime) openPool() error {
	c, err := r.connect()
	if err == nil && r.pool == nil {
		r.pool = r.newPool(c, pool.Options{Images: r.images, ReadyTimeout: r.pods.readyTimeout, Backoff: r.backoff})
	}
	return err
}

// withCall gives each call the environment, files and time limit of the flags.
type withCall struct {
	evaluator.Evaluator
	call evaluator.Call
}

func (w withCall) Evaluate(ctx context.Context, call evaluator.Call) (evaluator.Outcome, error) {
	w.call.Stdin = call.Stdin
	return w.Evaluator.Evaluate(ctx, w.call)
}
