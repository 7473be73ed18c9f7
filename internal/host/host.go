// Package host is how the plugin and the runner set up and use fnruntime.
//
// They need far more of it than a library's user does, and all that fnruntime
// exports is promised to stay. So that part of its interface is declared here.
package host

import (
	"context"

	"google.golang.org/grpc/credentials"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// Config is all that a Runtime is told. Its functions may be called concurrently.
type Config struct {
	// Prefix completes an image name with no slash, and SpellLatest one with no tag.
	Prefix      string
	SpellLatest bool
	// Rewrites are tried with the template's. Allowed judges their result.
	Rewrites image.Rewrites
	Allowed  image.Allowlist
	Registry Registry
	Recheck  image.RecheckPolicy
	// PinByDigest has the Runtime look images up itself, in the background, and makes the digest
	// part of a pod's identity. Otherwise a pod keeps its name, and is replaced when its tag moves.
	PinByDigest bool

	// Pool is called whenever a pod is needed, and gives the same one each time. It is nil for no pods.
	Pool func() (*pool.Pool, error)
	// Template returns the same pointer for as long as it, and what Settings says, are unchanged.
	// If it is nil, TemplateFile or else the template of TemplateName is laid over the cluster's.
	Template     func(context.Context) (*podspec.Template, error)
	TemplateFile func() (podspec.Template, error)
	TemplateName string
	Settings     func(image.Ref) (podspec.Settings, pool.Policy)
	Scripts      script.Policy
	// UseEvaluators, if set, gives an image's calls to the ready evaluators that it accepts, while there are any.
	UseEvaluators *Evaluators
	// Hints may be nil. So may TagChecks, by which the processes of one command share their checks of tags.
	Hints     Hints
	TagChecks Hints

	// Binaries, if set, stand in for some images, and Runner takes all of them.
	Binaries Binaries
	Runner   *Runner
	// ExecEnv is the environment of a Name's Exec.
	ExecEnv []string

	Warn func(string)
	// OnRecheckFailed hears that a function may run an old version.
	OnRecheckFailed func(ref image.Ref, err error)
}

// Evaluators choose among the namespace's labelled pods.
type Evaluators struct {
	Selector string
}

// Hints remember a guess from one run to the next. A wrong one costs only time.
type Hints interface {
	Get(key string) string
	Set(key, value string)
}

// A Registry reads images.
type Registry interface {
	pool.ImageResolver
	image.TagLister
}

// Binaries are local programs that stand in for images.
type Binaries interface {
	Find(ref image.Ref) (evaluator.Evaluator, bool)
	image.TagLister
}

// A Runner is a server of Porch's protocol.
type Runner struct {
	Address     string
	Credentials credentials.TransportCredentials
}

// A Name names a function by one of Image, Exec and Pod.
type Name struct {
	// Image is as the user wrote it. Tag replaces its tag, and may be a semver range.
	Image string
	Tag   string
	Exec  []string
	// Pod is a pod's name, or KIND/NAME.
	Pod string
}

// A Runtime turns names into functions. It is safe for concurrent use.
type Runtime interface {
	// Open chooses how a function runs. It asks a registry for a range's tags, and does no more.
	Open(ctx context.Context, name Name) (Function, error)
	// Describe returns as much of Function.Name as is known without a registry.
	Describe(name Name) string
	// ConnectEarly begins to connect to the pod that a function is likely to have.
	ConnectEarly(name Name)
	// Pods returns an image's pods, for a caller that manages them.
	// The config matters to a script, and may be nil.
	Pods(ctx context.Context, name Name, config *yaml.Node) (Pods, error)
	// Image returns the image that a name stands for, before any rewrite rule: its range resolved, or a script's runtime.
	Image(ctx context.Context, name Name) (image.Ref, error)
	// UsesNetworkedEvaluators reports whether calls may go to evaluators that can have side effects.
	UsesNetworkedEvaluators(ctx context.Context) bool
	// Template returns the template in use.
	Template(ctx context.Context) (*podspec.Template, error)
	// Close does not close the Pool.
	Close()
}

// A Function can be called.
type Function struct {
	Callable
	// Name is the image with its prefix and tag, KIND/NAME, or "" for an executable.
	Name string
	Kind Kind
}

// A Callable is an Evaluator that can be got ready.
type Callable interface {
	evaluator.Evaluator
	// Prepare checks the pod's settings and begins to start it. It does not wait, and need not be called.
	Prepare(ctx context.Context, config *yaml.Node) error
}

// A Kind is how a Function runs. The values are labels of the runner's metrics.
type Kind string

// The kinds.
const (
	Exec   Kind = "exec"
	Pod    Kind = "pod"
	Script Kind = "script"
	Remote Kind = "runner"
)

// Pods are those of one image.
type Pods interface {
	Spec() *podspec.Spec
	// ScriptEnvironment is "" for a function that has an image of its own.
	ScriptEnvironment() string
	// Warm returns when so many answer, and run what the tag names.
	Warm(ctx context.Context, replicas int) ([]*corev1.Pod, error)
}
