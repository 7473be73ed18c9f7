// Package registryflags defines the command-line flags that say how to reach registries, once for all programs.
//
// The plugin has the flags of Add. The webhook and the runner look up other people's images, so they
// also have the flags of AddServerFlags, which limit that. `install` has both sets, and passes them on.
package registryflags

import (
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/limitio"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

const (
	mirrorFlag         = "registry-mirror"
	caFileFlag         = "registry-ca-file"
	allowedImagesFlag  = "allowed-images"
	allowedNetworkFlag = "allow-registry-network"
)

// maxCAFile bounds the size of the CA file.
const maxCAFile = 16 << 20

// Remedies name the flags that fix a failed registry lookup.
var Remedies = problem.Remedies{
	problem.RegistryCertificate: "give its CA with --registry-ca-file",
	problem.RegistryPlainHTTP:   "allow that with --plain-http HOST[:PORT]",
	problem.RegistryUnreachable: "to use a copy in another registry, add a rewrite rule (--image-rewrite); " +
		"if it only has another address from here, set --registry-mirror",
	problem.RegistryRateLimit:        "log in to it, or run a copy from another registry with --image-rewrite",
	problem.RegistryAddressForbidden: "the operator can allow that with --allow-registry-network",
	problem.CatalogMoved:             "try --image-rewrite gcr.io/kpt-fn=" + image.DefaultPrefix,
}

// WebhookRemedies are Remedies for a lookup that the webhook made. The same flags on a user's own command do not reach it.
var WebhookRemedies = Remedies.With(problem.Remedies{
	problem.RegistryCertificate: "it is the webhook that lacks the CA: " + Reinstall("--registry-ca-file FILE"),
	problem.RegistryPlainHTTP:   "to let the webhook read it, " + Reinstall("--plain-http HOST[:PORT]"),
	problem.RegistryRateLimit:   "give the pod a pull secret for it, or use a copy, with a rewrite rule in the cluster's template",
	problem.RegistryUnreachable: "to use a copy in another registry, add a rewrite rule to the cluster's template; " +
		"if it has another address inside the cluster, " + Reinstall("--registry-mirror FROM=TO"),
	problem.RegistryAddressForbidden: "if the webhook does reach it there, " + Reinstall("--allow-registry-network CIDR") +
		"; a registry on the nodes' own localhost needs --registry-mirror FROM=TO instead",
})

// Reinstall says how to give the webhook a flag. The flag replaces what the last install had, which others may depend on.
func Reinstall(flag string) string {
	return "run `kubectl fnrunner install --reuse-flags " + flag + "`, " +
		"keeping any earlier values of that flag, which `kubectl fnrunner version` shows"
}

// Flags holds the values of the registry flags.
type Flags struct {
	CAFile string
	// CA is the content of CAFile. Options reads the file unless CA is set already.
	CA []byte
	// CloudCredentials asks the program to add the clouds' keychain. It is not added here,
	// so that the plugin does not link the clouds' SDKs.
	CloudCredentials bool

	mirrors         []string
	plainHTTP       []string
	allowedImages   []string
	allowedNetworks []string
}

// Add declares the flags that every program has.
func (f *Flags) Add(flags *pflag.FlagSet) {
	flags.StringArrayVar(&f.mirrors, mirrorFlag, nil, "Look up the images named FROM at TO (`FROM=TO`; http://TO needs no TLS)")
	flags.StringSliceVar(&f.plainHTTP, "plain-http", nil, "A registry (`HOST[:PORT]`) that needs no TLS")
	flags.StringVar(&f.CAFile, caFileFlag, "", "Trust the certificates in `FILE` for registries, beside the system's")
}

// AddServerFlags declares the flags that concern only the webhook and the runner.
func (f *Flags) AddServerFlags(flags *pflag.FlagSet) {
	flags.StringSliceVar(&f.allowedImages, allowedImagesFlag, nil,
		"Run only the functions of this `REPOSITORY`, or below PREFIX/*")
	flags.StringSliceVar(&f.allowedNetworks, allowedNetworkFlag, nil, "Let registries be in this loopback or link-local `CIDR`")
	flags.BoolVar(&f.CloudCredentials, "cloud-credentials", false,
		"Look images up with the servers' workload identity, on EKS or GKE")
}

// AddToServer declares all the flags in a server's flag set. Each list may be repeated, or written with commas.
func (f *Flags) AddToServer(flags *flag.FlagSet) {
	all := pflag.NewFlagSet("", pflag.ContinueOnError)
	f.Add(all)
	f.AddServerFlags(all)
	all.VisitAll(func(each *pflag.Flag) {
		list, isList := each.Value.(pflag.SliceValue)
		if !isList {
			flags.Var(each.Value, each.Name, each.Usage)
			return
		}
		// Unlike pflag, this keeps an empty value, so that --allowed-images= is refused and does not allow everything.
		flags.Func(each.Name, each.Usage, func(text string) (err error) {
			for item := range strings.SplitSeq(text, ",") {
				err = errors.Join(err, list.Append(strings.TrimSpace(item)))
			}
			return err
		})
	})
}

// Options returns how the plugin reaches registries. It reports every bad flag at once.
func (f *Flags) Options() (image.Options, error) {
	options := image.Options{PlainHTTP: f.plainHTTP}
	if dir, err := os.UserCacheDir(); err == nil {
		options.CacheDir = filepath.Join(dir, "fnrunner", "layers")
	}
	var errs []error
	for _, text := range f.mirrors {
		mirror, err := image.ParseMirror(text)
		errs = append(errs, flagError(mirrorFlag, err))
		options.Mirrors = append(options.Mirrors, mirror)
	}
	errs = append(errs, flagError(caFileFlag, f.trustCA(&options)))
	return options, errors.Join(errs...)
}

func (f *Flags) trustCA(options *image.Options) (err error) {
	if f.CAFile == "" {
		return nil
	}
	if f.CA == nil {
		if f.CA, err = limitio.ReadFile(f.CAFile, maxCAFile); err != nil {
			return err
		}
	}
	options.Transport, err = image.NewTransport(f.CA)
	return err
}

// ServerOptions returns how a server reaches registries, and which images it allows. A server
// does not connect to loopback or link-local addresses unless the flags name them.
func (f *Flags) ServerOptions() (image.Options, image.Allowlist, error) {
	options, optionsErr := f.Options()
	options.CacheDir = "" // A server lives long enough to remember layers in memory, where their number is bounded.
	allowed, allowedErr := image.ParseAllowlist(f.allowedImages)
	errs := []error{optionsErr, flagError(allowedImagesFlag, allowedErr)}
	var networks []netip.Prefix
	for _, text := range f.allowedNetworks {
		network, err := netip.ParsePrefix(text)
		errs = append(errs, flagError(allowedNetworkFlag, err))
		networks = append(networks, network)
	}
	if err := errors.Join(errs...); err != nil {
		return image.Options{}, nil, err
	}
	transport, err := options.GuardedTransport(f.CA, networks)
	options.Transport = transport
	return options, allowed, err
}

func flagError(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("--%s: %w", name, err)
}
