package runner

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/image/registryflags"
)

// options holds the runner's flags, whose help says what each means.
type options struct {
	port          int
	maxMessage    int
	shutdownDelay time.Duration
	tls           tlsOptions
	logLevel      int
	verbosity     int

	useExec           bool
	functionsDir      string
	binariesFile      string
	binariesFileGiven bool

	usePods         bool
	wrapperImage    string
	namespace       string
	templateName    string
	podCacheFile    string
	warmUp          bool
	harden          bool
	removePorchPods bool
	router          pool.Router
	podTTL          time.Duration
	readyTimeout    time.Duration
	scanInterval    time.Duration
	reloadInterval  time.Duration
	growAt          int
	maxPods         int
	maxQueue        int
	retries         int

	prefix            string
	rewrites          image.Rewrites
	tagTTL            time.Duration
	registryFlags     registryflags.Flags
	privateRegistries bool
	authSecretPath    string
	authSecretName    string
	trustsCADir       bool
	caDir             string

	allowScripts bool
	scripts      script.Policy
}

func (o *options) naming() engine.Naming { return engine.Naming{Prefix: o.prefix, Scripts: o.scripts} }

// addPorchFlags declares the flags of every release of Porch's runner. It returns the value of --disable-runtimes.
func (o *options) addPorchFlags(flags *flag.FlagSet) (disabled *string) {
	flags.IntVar(&o.port, "port", 9445, "port to serve on")
	flags.IntVar(&o.logLevel, "log-level", 2,
		"0 logs errors, 1 failed calls, 2 every call and pod, 3 waits for busy pods, 4 whole ResourceLists")
	flags.IntVar(&o.maxMessage, "max-request-body-size", 6<<20, "largest request or reply, in bytes")
	flags.StringVar(&o.functionsDir, "functions", "./functions", "directory of function binaries")
	flags.StringVar(&o.binariesFile, "config", "./config.yaml", "file that maps images to those binaries")
	flags.StringVar(&o.prefix, "default-image-prefix", image.DefaultPrefix, "repository of image names without a slash")
	flags.StringVar(&o.namespace, "pod-namespace", "porch-fn-system", "namespace of the function pods")
	flags.StringVar(&o.templateName, "function-pod-template", "", "ConfigMap in the runner's namespace with the pod template")
	flags.StringVar(&o.podCacheFile, "pod-cache-config", "/pod-cache-config/pod-cache-config.yaml",
		"file with images to keep warm, and their settings")
	flags.BoolVar(&o.warmUp, "warm-up-pod-cache", true, "start pods for the configured images before serving")
	flags.DurationVar(&o.podTTL, "pod-ttl", 30*time.Minute, "how long a pod may be idle before it exits")
	flags.DurationVar(&o.scanInterval, "scan-interval", time.Minute, "how often finished pods are deleted")
	flags.IntVar(&o.growAt, "max-waitlist-length", 2, "number of waiting calls at which a function gets another pod")
	flags.IntVar(&o.maxPods, "max-parallel-pods-per-function", 1,
		"how many pods a function gets because calls are queued; a function whose calls are slow gets more")
	flags.IntVar(&o.retries, "max-grpc-retries", 2, "how often a function without network is run again after losing its pod")
	for _, name := range []string{"enable-private-registries", "enable-private-registry"} {
		flags.BoolVar(&o.privateRegistries, name, false, "use the Docker config at --registry-auth-secret-path")
		flags.BoolVar(&o.trustsCADir, name+"-tls", false, "trust the CA in --tls-secret-path too")
	}
	flags.StringVar(&o.authSecretPath, "registry-auth-secret-path", "/var/tmp/config-secret/.dockerconfigjson",
		"Docker config for private registries")
	flags.StringVar(&o.authSecretName, "registry-auth-secret-name", "auth-secret",
		"name of the pull secret that the runner makes from that Docker config")
	flags.StringVar(&o.caDir, "tls-secret-path", "/var/tmp/tls-secret/", "directory with the registries' CA, such as ca.crt")
	return flags.String("disable-runtimes", "", "comma-separated: exec, pod")
}

// addOwnFlags declares the flags that Porch's runner does not have.
func (o *options) addOwnFlags(flags *flag.FlagSet) {
	flags.IntVar(&o.verbosity, "v", 0, "4 logs each decision about pods and images, and 6 each request")
	flags.BoolVar(&o.harden, "harden", false,
		"also deny functions the network, and the token of a ServiceAccount that a template names")
	flags.Func("dial", "pod, service, or auto (the default): through the Service if a mesh has added a sidecar", o.setRouter)
	flags.IntVar(&o.maxQueue, "max-queue-length", 256, "how many calls may wait for one function")
	flags.DurationVar(&o.readyTimeout, "pod-ready-timeout", pool.DefaultReadyTimeout, "how long a pod may take to start")
	flags.DurationVar(&o.shutdownDelay, "shutdown-delay", 5*time.Second, "how long to go on accepting calls after SIGTERM")
	flags.DurationVar(&o.reloadInterval, "reload-interval", 10*time.Second, "how often templates and FunctionConfigs are read")
	flags.DurationVar(&o.tagTTL, "tag-ttl", time.Minute,
		"how long a floating tag's digest is used before it is looked up again; for a full version such as v1.2.3, 1440 times this")
	flags.BoolVar(&o.removePorchPods, "remove-porch-pods", true,
		"delete the pods and Services that Porch's runner made in --pod-namespace before this one started")
	flags.StringVar(&o.tls.cert, "tls-cert-file", "", "certificate with which to serve TLS")
	flags.StringVar(&o.tls.key, "tls-key-file", "", "private key of --tls-cert-file")
	flags.StringVar(&o.tls.clientCA, "tls-client-ca-file", "", "require a client certificate that these CAs signed")
	flags.BoolVar(&o.allowScripts, "allow-scripts", false,
		"run the Python and Node scripts in function configs, whatever --allowed-images says")
	flags.Func("runtime-image", "[LANGUAGE[:VERSION]=]IMAGE to run scripts in, not the stock one", func(entry string) error {
		o.scripts.Images = append(o.scripts.Images, entry)
		return o.scripts.Check()
	})
	flags.StringVar(&o.scripts.Secret, "package-secret", "",
		"Secret in --pod-namespace with the pip.conf or .npmrc for scripts' dependencies")
	flags.BoolVar(&o.scripts.InstallScripts, "allow-install-scripts", false,
		"let scripts' dependencies run code while they are installed")
	flags.Func("image-rewrite", "FROM=TO: run the images named FROM from TO; may be repeated", func(text string) error {
		rules, err := image.ParseRewrites(strings.ReplaceAll(text, ",", "\n"))
		o.rewrites = append(o.rewrites, rules...)
		return err
	})
	o.registryFlags.AddToServer(flags)
}

func (o *options) setRouter(text string) error {
	if !slices.Contains([]pool.Direct{pool.ToPod, pool.ToService, pool.Auto}, pool.Direct(text)) {
		return errors.New("it must be pod, service or auto")
	}
	o.router = pool.Direct(text)
	return nil
}

func parseOptions(args []string, stderr io.Writer) (*options, error) {
	o := &options{router: pool.Auto, wrapperImage: os.Getenv("WRAPPER_SERVER_IMAGE")}
	flags := flag.NewFlagSet("fnrunner-server", flag.ContinueOnError)
	flags.SetOutput(stderr)
	disabled := o.addPorchFlags(flags)
	o.addOwnFlags(flags)
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	flags.Visit(func(f *flag.Flag) { o.binariesFileGiven = o.binariesFileGiven || f.Name == "config" })
	off := strings.FieldsFunc(*disabled, func(c rune) bool { return c == ',' || c == ' ' })
	o.useExec = !slices.Contains(off, "exec")
	o.usePods = !slices.Contains(off, "pod")
	if o.trustsCADir && o.registryFlags.CAFile == "" {
		o.registryFlags.CAFile = findCA(o.caDir)
	}
	if flags.NArg() > 0 {
		return nil, fmt.Errorf("unexpected argument %q; a boolean flag is written --name=false", flags.Arg(0))
	}
	return o, o.validate()
}

// validate reports every bad value at once.
func (o *options) validate() error {
	var errs []error
	fail := func(failed bool, text string) {
		if failed {
			errs = append(errs, errors.New(text))
		}
	}
	fail(o.usePods && o.wrapperImage == "", "WRAPPER_SERVER_IMAGE must be set, unless --disable-runtimes has pod")
	fail(min(o.podTTL, o.scanInterval, o.reloadInterval, o.readyTimeout) <= 0,
		"--pod-ttl, --scan-interval, --reload-interval and --pod-ready-timeout must be positive")
	fail(o.maxMessage < 1 || o.maxMessage > 1<<30, "--max-request-body-size must be from 1 byte to 1 GiB")
	fail(o.maxQueue < 1, "--max-queue-length must be at least 1")
	fail((o.tls.cert == "") != (o.tls.key == "") || (o.tls.cert == "" && o.tls.clientCA != ""),
		"TLS needs both --tls-cert-file and --tls-key-file")
	return errors.Join(errs...)
}

// findCA returns the first CA file in dir that has one of the names that Porch tries.
// If there is none, it returns ca.crt, so that the error names a file.
func findCA(dir string) string {
	for _, name := range []string{"ca.crt", "ca.pem", "cacert.pem", "ca-bundle.crt", "root.crt"} {
		if isFile(filepath.Join(dir, name)) {
			return filepath.Join(dir, name)
		}
	}
	return filepath.Join(dir, "ca.crt")
}
