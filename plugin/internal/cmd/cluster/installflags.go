package cluster

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image/bundle"
	"github.com/kubectl-fnrunner/fnrunner/internal/image/registryflags"
	"github.com/kubectl-fnrunner/fnrunner/internal/install"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

// installFlags holds the flags of `install`.
type installFlags struct {
	config          install.Config
	repository      string
	images          string
	output          string
	registry        registryflags.Flags
	env             []string
	patches         []string
	pushOnly        bool
	reuseFlags      bool
	allowOpenRunner bool
	// reusedPatches holds the content of the patches, when --reuse-flags takes them from the last install.
	reusedPatches []string
	dryRun        cli.DryRunFlag
	timeout       time.Duration
}

func (f *installFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.repository, "registry", "", "The `REPOSITORY` to push the images to, from which the nodes can pull")
	flags.StringVar(&f.images, "images", "", "The `DIR` with fnrunner's images (default "+bundle.DirName+", beside the plugin)")
	flags.StringVar(&f.config.PullSecret, "image-pull-secret", "",
		"The `NAME` of a Secret for that registry, in fnrunner-system and in your namespace")
	flags.BoolVar(&f.config.WithRunner, "with-runner", false, "Deploy the runner too; without the flag, one that is there is kept")
	flags.BoolVar(&f.allowOpenRunner, "allow-open-runner", false,
		"Deploy the runner even where any pod could call it, for want of NetworkPolicy and client certificates")
	flags.StringSliceVar(&f.config.PullSecretsFrom, "pull-secrets-from", nil,
		"Let the webhook read pods' pull secrets in this `NAMESPACE`")
	f.registry.AddServerFlags(flags)
	flags.StringArrayVar(&f.env, "env", nil, "An environment variable for the servers, such as HTTPS_PROXY (`KEY=VALUE`)")
	flags.Int32Var(&f.config.WebhookPort, "webhook-port", install.DefaultWebhookPort,
		"The `PORT` on which the API server reaches the webhook; another one moves metrics to the port after it")
	flags.BoolVar(&f.config.HostNetwork, "host-network", false,
		"Put the webhook on its nodes' network, for a control plane that cannot reach pods")
	flags.StringVar(&f.config.TLSSecret, "webhook-tls-secret", "",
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

// complete turns the flags into an install.Config. It reports every bad flag at once.
func (f *installFlags) complete() error {
	c := &f.config
	args, err := f.registry.ServerArgs()
	c.Args = append(c.Args, args...)
	errs := []error{err}
	env, err := cli.ParsePairs(f.env)
	for _, name := range slices.Sorted(maps.Keys(env)) {
		c.Env = append(c.Env, corev1.EnvVar{Name: name, Value: env[name]})
	}
	errs = append(errs, cli.FlagError("env", err))
	c.Patches = f.reusedPatches
	for _, name := range f.patches[len(f.reusedPatches):] {
		text, err := cli.ReadSmallFile(name)
		errs = append(errs, cli.FlagError("patch", err))
		c.Patches = append(c.Patches, string(text))
	}
	c.RegistryCA = f.registry.CA
	c.PullSecretsFrom = slices.Compact(slices.Sorted(slices.Values(c.PullSecretsFrom)))
	if c.WebhookPort < 1024 || c.WebhookPort > 65534 {
		errs = append(errs, fmt.Errorf("--webhook-port: %d must be from 1024 to 65534", c.WebhookPort))
	} else if c.HostNetwork && c.WebhookPort == install.DefaultWebhookPort {
		errs = append(errs, errors.New("--host-network needs a --webhook-port, since 10250 is the kubelet's"))
	}
	return errors.Join(errs...)
}
