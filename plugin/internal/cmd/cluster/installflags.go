package cluster

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kubectl-fnrunner/fnrunner/internal/image/bundle"
	"github.com/kubectl-fnrunner/fnrunner/internal/image/registryflags"
	"github.com/kubectl-fnrunner/fnrunner/internal/install"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

// installFlags holds the flags of `install`.
type installFlags struct {
	values     install.Values
	repository string
	images     string
	output     string
	registry   registryflags.Flags
	env        []string
	patches    []string
	pushOnly   bool
	reuseFlags bool
	// patchTexts holds the content of each patch. --reuse-flags fills it from the last install.
	patchTexts []string
	dryRun     cli.DryRunFlag
	timeout    time.Duration
}

func (f *installFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.repository, "registry", "", "The `REPOSITORY` to push the images to, from which the nodes can pull")
	flags.StringVar(&f.images, "images", "", "The `DIR` with fnrunner's images (default "+bundle.DirName+", beside the plugin)")
	flags.StringVar(&f.values.Image.PullSecret, "image-pull-secret", "",
		"The `NAME` of a Secret for that registry, in fnrunner-system and in your namespace")
	flags.BoolVar(&f.values.Runner.Enabled, "with-runner", false,
		"Deploy the runner too; without the flag, one that is there is kept")
	flags.BoolVar(&f.values.Runner.AllowOpen, "allow-open-runner", false,
		"Deploy the runner even where any pod could call it, for want of NetworkPolicy and client certificates")
	flags.StringSliceVar(&f.values.Registries.PullSecretsFrom, "pull-secrets-from", nil,
		"Let the webhook read pods' pull secrets in this `NAMESPACE`")
	f.registry.AddServerFlags(flags)
	flags.StringArrayVar(&f.env, "env", nil, "An environment variable for the servers, such as HTTPS_PROXY (`KEY=VALUE`)")
	flags.Int32Var(&f.values.Webhook.Port, "webhook-port", install.DefaultWebhookPort,
		"The `PORT` on which the API server reaches the webhook; another one moves metrics to the port after it")
	flags.BoolVar(&f.values.Webhook.HostNetwork, "host-network", false,
		"Put the webhook on its nodes' network, for a control plane that cannot reach pods")
	flags.StringVar(&f.values.Webhook.TLSSecret, "webhook-tls-secret", "",
		"Serve the certificate in the Secret `NAME` of fnrunner-system, as from cert-manager")
	flags.StringArrayVar(&f.patches, "patch", nil, "A `FILE` of kustomize strategic merge patches for the manifests")
	flags.BoolVar(&f.pushOnly, "push-only", false, "Push the images and print their names; needs no cluster")
	f.dryRun.Add(cmd, "Print the manifests; needs neither cluster nor registry")
	flags.StringVarP(&f.output, "output", "o", "", "With --dry-run, the `FORMAT`: yaml")
	flags.DurationVar(&f.timeout, "timeout", 3*time.Minute, "How long to wait, after the push, for admission to work")
	f.registry.Add(flags)
	flags.BoolVar(&f.reuseFlags, "reuse-flags", false,
		"Reuse the last install's value for each flag that is not given; --FLAG= clears one")
	cmd.MarkFlagsOneRequired("registry", "reuse-flags")
	cmd.MarkFlagsMutuallyExclusive("push-only", "dry-run")
}

// complete turns the flags into the chart's values. It reports every bad flag at once.
func (f *installFlags) complete(flags *pflag.FlagSet) error {
	_, _, err := f.registry.ServerOptions()
	errs := []error{err}
	v := &f.values
	v.AllowedImages = cli.ValuesOf(flags.Lookup("allowed-images"))
	v.Registries.AllowedNetworks = cli.ValuesOf(flags.Lookup("allow-registry-network"))
	v.Registries.PlainHTTP = cli.ValuesOf(flags.Lookup("plain-http"))
	v.Registries.CloudCredentials = f.registry.CloudCredentials
	v.Registries.CA = string(f.registry.CA)
	v.Registries.PullSecretsFrom = slices.Compact(slices.Sorted(slices.Values(v.Registries.PullSecretsFrom)))
	v.Env, err = cli.ParsePairs(f.env)
	errs = append(errs, cli.FlagError("env", err))
	for _, name := range f.patches[len(f.patchTexts):] {
		text, err := cli.ReadSmallFile(name)
		errs = append(errs, cli.FlagError("patch", err))
		f.patchTexts = append(f.patchTexts, string(text))
	}
	if port := v.Webhook.Port; port < 1024 || port > 65534 {
		errs = append(errs, fmt.Errorf("--webhook-port: %d must be from 1024 to 65534", port))
	} else if v.Webhook.HostNetwork && port == install.DefaultWebhookPort {
		errs = append(errs, errors.New("--host-network needs a --webhook-port, since 10250 is the kubelet's"))
	}
	return errors.Join(errs...)
}
