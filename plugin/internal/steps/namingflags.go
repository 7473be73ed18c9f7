package steps

import (
	"cmp"
	"os"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/image/registryflags"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

// NamingFlags say how a function's name is completed and rewritten, and how its registry is reached.
type NamingFlags struct {
	// Prefix is the value of --image-prefix, without its default.
	Prefix   string
	rewrites []string
	registry registryflags.Flags
	scripts  script.Policy
}

// Add declares the flags.
func (f *NamingFlags) Add(cmd *cobra.Command) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.StringVar(&f.Prefix, "image-prefix", "",
		"The `REPOSITORY` of image names without a slash (default $KPT_IMAGE_PREFIX, or "+image.DefaultPrefix+")")
	flags.StringArrayVar(&f.rewrites, "image-rewrite", nil,
		"Replace the prefix FROM of image names with TO; each is REGISTRY[/PATH] (`FROM=TO`)")
	flags.StringArrayVar(&f.scripts.Images, "runtime-image", nil,
		"Run scripts in this image in place of the default Python or Node image (`[LANGUAGE[:VERSION]=]IMAGE`)")
	f.registry.Add(flags)
	cli.MarkPaths(flags, "registry-ca-file")
	cli.AddSettings(cmd.Flags(), flags)
}

// Names holds the parsed NamingFlags.
type Names struct {
	engine.Naming
	Rewrites image.Rewrites
	// Registry reads images with the user's Docker credentials.
	Registry *image.Resolver
	// hasMirrors is set if Registry reads some images from a mirror.
	hasMirrors bool
}

// Names parses the flags. Its error lists every invalid one.
func (f *NamingFlags) Names() (Names, error) {
	prefix := cmp.Or(f.Prefix, os.Getenv("KPT_IMAGE_PREFIX"), image.DefaultPrefix)
	var refuse cli.Refusals
	refuse.If(strings.Contains(prefix, "://") || strings.ContainsAny(prefix, "?#"),
		"the image prefix %q must be REGISTRY/PATH, with no scheme, ? or #", prefix)
	names := Names{Naming: engine.Naming{Prefix: prefix, Scripts: f.scripts}}
	for _, text := range f.rewrites {
		for text := range strings.SplitSeq(text, ",") {
			rule, err := image.ParseRewrite(text)
			refuse = append(refuse, cli.FlagError("image-rewrite", err))
			names.Rewrites = append(names.Rewrites, rule)
		}
	}
	registries, err := f.registry.Options()
	registries.Keychain = authn.DefaultKeychain
	names.Registry = image.NewResolver(registries)
	names.hasMirrors = len(registries.Mirrors) > 0
	return names, refuse.Err(err, cli.FlagError("runtime-image", f.scripts.Check()))
}
