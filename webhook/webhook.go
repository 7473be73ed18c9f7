// Package webhook is the admission server. It fills in labelled pods, judges them again once every other
// mutating webhook has had its turn, and checks edits of the cluster's template.
//
// What a pod gets is decided in internal/pod/admission. This package supplies that with the cluster's template
// and with registry lookups, and speaks the API server's protocol. It fills a pod in only at its creation and has
// no side effects, so a server-side dry run is an exact preview.
//
// The replicas share one serving certificate. They make it themselves, keep it in a Secret, and publish it in
// the caBundle of the webhook configurations.
package webhook

import (
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	ctrlwebhook "sigs.k8s.io/controller-runtime/pkg/webhook"
	ctrladmission "sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/image/cloudauth"
	"github.com/kubectl-fnrunner/fnrunner/internal/image/registryflags"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/templates"
	"github.com/kubectl-fnrunner/fnrunner/internal/version"
)

// Run serves admission requests until ctx ends. It logs to stderr.
func Run(ctx context.Context, stderr io.Writer, args []string) error {
	opts, err := parseOptions(args, stderr)
	if errors.Is(err, flag.ErrHelp) {
		return nil
	}
	if err != nil {
		return err
	}
	log := slog.New(slog.NewJSONHandler(stderr, nil))
	ctx = klog.NewContext(ctx, logr.FromSlogHandler(log.Handler()))
	setLibraryLoggers()
	client, err := connect()
	if err != nil {
		return err
	}
	registries, allowedImages, err := opts.registries.ServerOptions()
	if err != nil {
		return err
	}
	registries.TagTTL = opts.tagTTL
	if opts.registries.CloudCredentials {
		registries.Keychain = cloudauth.Keychain()
	}
	clusterTemplate := &templates.ClusterWatcher{Client: client.CoreV1()}
	a := &admitter{
		inputs: admission.Inputs{
			Wrapper:         admission.Wrapper{Image: opts.wrapperImage, Architectures: version.Architectures()},
			ClusterTemplate: clusterTemplate.Get,
			AllowedImages:   allowedImages,
		},
		lookUp:  imageReader{images: image.NewResolver(registries), core: client.CoreV1()}.lookUp,
		log:     log,
		metrics: newCounters(),
	}
	certs := &certificateKeeper{client: client, namespace: opts.namespace, dir: opts.certDir, log: log}
	server := ctrlwebhook.NewServer(ctrlwebhook.Options{
		Port:    opts.port,
		TLSOpts: []func(*tls.Config){func(c *tls.Config) { c.GetCertificate = certs.get }},
	})
	for path, step := range steps {
		server.Register(path, closeOnShutdown(ctx, &ctrlwebhook.Admission{Handler: a.handler(step), WithContextFunc: withDeadline}))
	}
	server.Register("/validate-template",
		closeOnShutdown(ctx, &ctrlwebhook.Admission{Handler: ctrladmission.HandlerFunc(validateTemplate)}))

	log.Info("starting", "version", version.Version, "wrapperImage", opts.wrapperImage)
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	// Keep serving for a while after ctx ends: requests still arrive until the Service's endpoints are updated.
	context.AfterFunc(ctx, func() { time.AfterFunc(opts.shutdownDelay, stop) })
	group, serving := errgroup.WithContext(serving)
	group.Go(func() error { return server.Start(serving) })
	group.Go(func() error { return serveStatus(serving, opts.metricsPort, certs, a.metrics) })
	group.Go(func() error { certs.maintain(serving); return nil })
	go clusterTemplate.Run(serving)
	return group.Wait()
}

// setLibraryLoggers makes client-go and controller-runtime log JSON too. Their loggers belong to the whole process.
var setLibraryLoggers = sync.OnceFunc(func() {
	handler := slog.NewJSONHandler(os.Stderr, nil)
	ctrllog.SetLogger(logr.FromSlogHandler(handler))
	klog.SetSlogLogger(slog.New(handler))
})

// closeOnShutdown ends each connection with its reply once ctx is done. The API server
// would otherwise still be using it at shutdown, and does not retry a request.
func closeOnShutdown(ctx context.Context, next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		if ctx.Err() != nil {
			w.Header().Set("Connection", "close")
		}
		next.ServeHTTP(w, req)
	}
}

// connect uses the kubeconfig that kubectl would, if there is one, and otherwise the pod's ServiceAccount.
func connect() (kubernetes.Interface, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, new(clientcmd.ConfigOverrides)).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("the webhook must run in a pod, or with KUBECONFIG set: %w", err)
	}
	// Bypass the proxy, whose variables are meant for registries. Leave rate limiting to the API server.
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	config.QPS = -1
	return kubernetes.NewForConfig(config)
}

// serveStatus serves metrics and health without TLS.
func serveStatus(ctx context.Context, port int, certs *certificateKeeper, counters *counters) error {
	registry := prometheus.NewRegistry()
	registry.MustRegister(counters.admissions, counters.refusals, prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "fnrunner_certificate_expiry_timestamp_seconds", Help: "When the certificate that is being served expires.",
	}, func() float64 {
		if cert, err := certs.get(nil); err == nil {
			return float64(cert.Leaf.NotAfter.Unix())
		}
		return 0
	}))
	mux := http.NewServeMux()
	mux.Handle("/metrics", promhttp.HandlerFor(prometheus.Gatherers{metrics.Registry, registry}, promhttp.HandlerOpts{}))
	mux.HandleFunc("/healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("/readyz", func(w http.ResponseWriter, _ *http.Request) {
		if _, err := certs.get(nil); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
	server := &http.Server{Addr: ":" + strconv.Itoa(port), Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// objectName is the name of the webhook's Service, of its Secret, and of both webhook configurations.
const objectName = "fnrunner-webhook"

type options struct {
	port, metricsPort                int
	namespace, wrapperImage, certDir string
	shutdownDelay, tagTTL            time.Duration
	registries                       registryflags.Flags
}

func parseOptions(args []string, stderr io.Writer) (*options, error) {
	o := &options{namespace: os.Getenv("POD_NAMESPACE"), wrapperImage: os.Getenv("WRAPPER_SERVER_IMAGE")}
	flags := flag.NewFlagSet(objectName, flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.IntVar(&o.port, "port", 10250, "port for admission requests; private GKE control planes can reach this one")
	flags.IntVar(&o.metricsPort, "metrics-port", 9464, "port for /metrics, /healthz and /readyz")
	flags.StringVar(&o.certDir, "cert-dir", "", "directory with tls.crt, tls.key and ca.crt (default: make a certificate)")
	flags.DurationVar(&o.shutdownDelay, "shutdown-delay", 5*time.Second, "how long to go on serving after SIGTERM")
	flags.DurationVar(&o.tagTTL, "tag-ttl", time.Minute, "how long a cached digest may serve fnrunner's own pods of a full version")
	o.registries.AddToServer(flags)
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	var errs []error
	if flags.NArg() > 0 {
		errs = append(errs, fmt.Errorf("unexpected argument %q", flags.Arg(0)))
	}
	if o.namespace == "" {
		errs = append(errs, errors.New("POD_NAMESPACE is not set"))
	}
	if _, err := image.Parse(o.wrapperImage); err != nil {
		errs = append(errs, fmt.Errorf("WRAPPER_SERVER_IMAGE: %w", err))
	}
	return o, errors.Join(errs...)
}
