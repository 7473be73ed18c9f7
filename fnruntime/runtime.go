package fnruntime

import (
	"cmp"
	"context"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// Options configure a Runtime. The zero value of each is the kubectl plugin's default.
type Options struct {
	// Namespace is where the pods run. The default is "default".
	Namespace string
	// ImagePrefix completes an image name that has no slash. The default is kpt's catalog.
	ImagePrefix string
	// WrapperImage, if set, is the wrapper's image. This process then fills the pods in itself, and needs no webhook.
	WrapperImage string
	// Network lets functions use the cluster's network. A call is then never run twice.
	Network bool
	// MaxPods is how many pods a busy function may grow to. The default is the template's maxPods, or 16.
	MaxPods int
	// Timeout is how long a function may run. The default is five minutes.
	Timeout time.Duration
	// Warn, if set, is called for each problem that does not fail a call: a doubtful field in a template, or a
	// result of severity "warning" in a Filter.
	Warn func(message string)
}

// A Runtime runs functions in one namespace. It is safe for concurrent use.
type Runtime struct {
	config  engine.Config
	timeout time.Duration
}

// New returns a Runtime, which must be closed. It makes no request yet.
func New(config *rest.Config, options Options) (*Runtime, error) {
	client, err := kube.NewClient(config)
	if err != nil {
		return nil, err
	}
	registry := image.NewResolver(image.Options{Keychain: authn.DefaultKeychain})
	pods := pool.New(pool.Options{
		Client:    client,
		Namespace: cmp.Or(options.Namespace, metav1.NamespaceDefault),
		Router:    &pool.PortForward{Config: config},
		Images:    registry,
		Retries:   pool.DefaultRetries,
	})
	engineConfig := engine.Config{
		Naming:   engine.Naming{Prefix: cmp.Or(options.ImagePrefix, image.DefaultPrefix)},
		Registry: registry,
		Pool:     pods,
		Settings: podspec.Settings{WrapperImage: options.WrapperImage, Network: options.Network},
		Policy:   pool.Policy{MaxPods: options.MaxPods, Pipelining: true},
		Warn:     options.Warn,
	}
	return &Runtime{config: engineConfig, timeout: options.Timeout}, nil
}

// Function returns the function of an image, and starts a pod for it in the background if it has none. All of its calls
// run one version of the image. To follow a tag or a template that has changed, call Function again.
func (r *Runtime) Function(ctx context.Context, image string) (*Function, error) {
	f := &Function{runtime: r, image: image}
	if _, err := f.open(ctx); err != nil {
		return nil, publicError(err)
	}
	return f, nil
}

// Close ends the connections. The pods stay warm for the next caller.
func (r *Runtime) Close() { r.config.Pool.Close() }
