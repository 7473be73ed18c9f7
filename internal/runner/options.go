package runner

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
)

// logContents is the --log-level from which whole ResourceLists are logged, as in Porch.
const logContents = 4

type options struct {
	port, logLevel, maxMessage    int
	useExec, usePods              bool
	functionsDir, config          string
	configRequired                bool
	prefix, wrapperImage          string
	namespace, template, podCache string
	warmUp, harden, removePorchs  bool
	ttl, scanInterval             time.Duration
	growAt, maxPods, retries      int
	private, privateTLS           bool
	authPath, authSecret, caDir   string
	dial                          string
	maxQueue                      int
	readyTimeout, shutdownDelay   time.Duration
	reloadInterval, tagTTL        time.Duration
	registries                    image.ServerFlags
	rewrites                      image.Rewrites
	tls                           tlsOptions
	allowScripts                  bool
	scripts                       script.Policy
}

func (o *options) addPorchFlags(flags *flag.FlagSet) (disabled *string) {
	flags.IntVar(&o.port, "port", 9445, "port to serve on")
	flags.IntVar(&o.logLevel, "log-level", 2, "0 logs errors, 1 failed calls, 2 pods, 3 every call, 4 whole ResourceLists")
	flags.IntVar(&o.maxMessage, "max-request-body-size", 6<<20, "largest request or reply, in bytes")
	flags.StringVar(&o.functionsDir, "functions", "./functions", "directory of function binaries")
	flags.StringVar(&o.config, "config", "./config.yaml", "file that maps images to those binaries")
	flags.StringVar(&o.prefix, "default-image-prefix", image.DefaultPrefix, "repository of image names without a slash")
	flags.StringVar(&o.namespace, "pod-namespace", "porch-fn-system", "namespace of the function pods")
	flags.StringVar(&o.template, "function-pod-template", "", "ConfigMap in the runner's namespace with the pod template")
	flags.StringVar(&o.podCache, "pod-cache-config", "/pod-cache-config/pod-cache-config.yaml",
		"file with images to keep warm, and their settings")
	flags.BoolVar(&o.warmUp, "warm-up-pod-cache", true, "start pods for the configured images before serving")
	flags.DurationVar(&o.ttl, "pod-ttl", 30*time.Minute, "how long a pod may be idle before it exits")
	flags.DurationVar(&o.scanInterval, "scan-interval", time.Minute, "how often finished pods are deleted")
	flags.IntVar(&o.growAt, "max-waitlist-length", 2, "load at which a function gets another pod")
	flags.IntVar(&o.maxPods, "max-parallel-pods-per-function", 1,
		"how many pods a queue alone gives a function; one whose calls are slow gets more")
	flags.IntVar(&o.retries, "max-grpc-retries", 2, "how often a function without network is run again after losing its pod")
	for _, name := range []string{"enable-private-registries", "enable-private-registry"} {
		flags.BoolVar(&o.private, name, false, "use the Docker config at --registry-auth-secret-path")
		flags.BoolVar(&o.privateTLS, name+"-tls", false, "trust the CA in --tls-secret-path too")
	}
	flags.StringVar(&o.authPath, "registry-auth-secret-path", "/var/tmp/config-secret/.dockerconfigjson",
		"Docker config for private registries")
	flags.StringVar(&o.authSecret, "registry-auth-secret-name", "auth-secret", "pull secret that is made of it for the pods")
	flags.StringVar(&o.caDir, "tls-secret-path", "/var/tmp/tls-secret/", "directory with the registries' CA, such as ca.crt")
	return flags.String("disable-runtimes", "", "comma-separated: exec, pod")
}

func (o *options) addOwnFlags(flags *flag.FlagSet) {
	flags.BoolVar(&o.harden, "harden", false, "also deny functions the network, and the token of an account that a template names")
	flags.StringVar(&o.dial, "dial", string(pool.Auto), "pod, service, or auto: through the Service if a mesh has added a sidecar")
	flags.IntVar(&o.maxQueue, "max-queue-length", 256, "how many calls may wait for one function")
	flags.DurationVar(&o.readyTimeout, "pod-ready-timeout", pool.DefaultReadyTimeout, "how long a pod may take to start")
	flags.DurationVar(&o.shutdownDelay, "shutdown-delay", 5*time.Second, "how long to go on accepting calls after SIGTERM")
	flags.DurationVar(&o.reloadInterval, "reload-interval", 10*time.Second, "how often templates and FunctionConfigs are read")
	flags.DurationVar(&o.tagTTL, "tag-ttl", time.Minute,
		"how long a floating tag's digest is used before it is looked up again; for a full version such as v1.2.3, 1440 times this")
	flags.BoolVar(&o.removePorchs, "remove-porch-pods", true,
		"delete the pods and Services that Porch's runner made in --pod-namespace before this one started")
	flags.StringVar(&o.tls.cert, "tls-cert-file", "", "serve TLS with this certificate")
	flags.StringVar(&o.tls.key, "tls-key-file", "", "and this key")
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
	o.registries.Add(flags)
}

func parseOptions(args []string, stderr io.Writer) (*options, error) {
	o := &options{wrapperImage: os.Getenv("WRAPPER_SERVER_IMAGE")}
	flags := flag.NewFlagSet("fnrunner-server", flag.ContinueOnError)
	flags.SetOutput(stderr)
	disabled := o.addPorchFlags(flags)
	o.addOwnFlags(flags)
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	flags.Visit(func(f *flag.Flag) { o.configRequired = o.configRequired || f.Name == "config" })
	off := strings.FieldsFunc(*disabled, func(c rune) bool { return c == ',' || c == ' ' })
	o.useExec = !slices.Contains(off, "exec")
	o.usePods = !slices.Contains(off, "pod")
	if o.privateTLS && o.registries.CAFile == "" {
		o.registries.CAFile = findCA(o.caDir)
	}
	var errs []error
	fail := func(failed bool, text string) {
		if failed {
			errs = append(errs, errors.New(text))
		}
	}
	fail(flags.NArg() > 0, fmt.Sprintf("unexpected argument %q; a switch is written --name=false", flags.Arg(0)))
	fail(o.usePods && o.wrapperImage == "", "WRAPPER_SERVER_IMAGE must be set, unless --disable-runtimes has pod")
	fail(!slices.Contains([]pool.Direct{pool.ToPod, pool.ToService, pool.Auto}, pool.Direct(o.dial)),
		fmt.Sprintf("--dial: %q must be pod, service or auto", o.dial))
	fail(min(o.ttl, o.scanInterval, o.reloadInterval, o.readyTimeout) <= 0,
		"--pod-ttl, --scan-interval, --reload-interval and --pod-ready-timeout must be positive")
	fail(o.maxMessage < 1 || o.maxMessage > 1<<30, "--max-request-body-size must be from 1 byte to 1 GiB")
	fail(o.maxQueue < 1, "--max-queue-length must be at least 1")
	fail((o.tls.cert == "") != (o.tls.key == "") || (o.tls.cert == "" && o.tls.clientCA != ""),
		"TLS needs both --tls-cert-file and --tls-key-file")
	return o, errors.Join(errs...)
}

// findCA tries the names that Porch does. With none there it returns the first, for the error to name.
func findCA(dir string) string {
	for _, name := range []string{"ca.crt", "ca.pem", "cacert.pem", "ca-bundle.crt", "root.crt"} {
		if isFile(filepath.Join(dir, name)) {
			return filepath.Join(dir, name)
		}
	}
	return filepath.Join(dir, "ca.crt")
}

func (o *options) level() slog.Level {
	return []slog.Level{slog.LevelError, slog.LevelWarn, slog.LevelInfo, slog.LevelDebug}[min(max(o.logLevel, 0), 3)]
}
