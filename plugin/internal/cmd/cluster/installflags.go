package cluster

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/image/bundle"
	"github.com/kubectl-fnrunner/fnrunner/internal/install"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

type installFlags struct {
	config                          install.Config
	repository, images, output      string
	registry                        cli.RegistryFlags
	allowed, networks, env, patches []string
	cloud, pushOnly                 bool
	reuseFlags                      bool
	allowOpenRunner                 bool
	// reusedPatches holds the content of the patches, if they come from the last install.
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
	flags.StringSliceVar(&f.allowed, "allowed-images", nil, "Run only the functions of this `REPOSITORY`, or below PREFIX/*")
	flags.StringSliceVar(&f.networks, "allow-registry-network", nil, "Let registries be in this loopback or link-local `CIDR`")
	flags.BoolVar(&f.cloud, "cloud-credentials", false, "Look images up with the servers' workload identity, on EKS or GKE")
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

// complete turns the flags into the config, and reports every bad one.
func (f *installFlags) complete() error {
	c := &f.config
	_, err := image.ParseAllowlist(f.allowed)
	errs := []error{cli.FlagError("allowed-images", err)}
	for _, network := range f.networks {
		_, err := netip.ParsePrefix(network)
		errs = append(errs, cli.FlagError("allow-registry-network", err))
	}
	pass := func(name string, values []string) {
		for _, value := range values {
			c.Args = append(c.Args, "--"+name+"="+value)
		}
	}
	pass("allowed-images", f.allowed)
	pass("allow-registry-network", f.networks)
	pass("plain-http", f.registry.PlainHTTP)
	if f.cloud {
		c.Args = append(c.Args, "--cloud-credentials")
	}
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
