package webhook

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/image/registryflags"
)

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
