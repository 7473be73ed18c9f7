package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/image/bundle"
	"github.com/kubectl-fnrunner/fnrunner/internal/install"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/internal/version"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/payload"
)

type installOptions struct {
	installFlags
	flags *pflag.FlagSet
	// runnerChosen is set if --with-runner was given, true or false.
	runnerChosen bool
	target       install.Cluster
	// resolver looks images up from this machine, with the user's credentials.
	resolver *image.Resolver
	cluster  *cli.Cluster
}

func newInstall(env *cli.Env) *cobra.Command {
	o := new(installOptions)
	cmd := &cobra.Command{
		Use:   "install (--registry REPOSITORY | --reuse-flags)",
		Short: "Install or upgrade the webhook, and the runner",
		Long: `Push fnrunner's images, apply its manifests, and wait until a pod that the webhook
filled in answers a call. Running it again upgrades. It drops no flag of the last
install: repeat each, clear it with --FLAG=, or pass --reuse-flags.`,
		Example: `  kubectl fnrunner install --registry registry.example/platform

  # A local registry that pods reach under another name
  kubectl fnrunner install --registry localhost:5001 --registry-mirror localhost:5001=kind-registry:5000

  # For GitOps
  kubectl fnrunner install --registry registry.example/platform --push-only
  kubectl fnrunner install --registry registry.example/platform --dry-run -o yaml > fnrunner.yaml`,
		Args: cobra.NoArgs,
		RunE: env.RunE(o),
	}
	o.add(cmd)
	return cmd
}

func (o *installOptions) Complete(cmd *cobra.Command, _ []string) error {
	o.flags = cmd.LocalNonPersistentFlags()
	dropEmptyValues(o.flags)
	return nil
}

// Validate checks only -o. Run checks the other flags, once --reuse-flags has filled them in.
func (o *installOptions) Validate() error {
	var refuse cli.Refusals
	refuse.If(o.output != "" && !o.dryRun.IsOn(), "-o needs --dry-run; without it, install changes the cluster")
	refuse.If(o.output != "" && o.output != "yaml", "-o: %q must be yaml", o.output)
	return refuse.Err()
}

func (o *installOptions) Run(ctx context.Context, env *cli.Env) error {
	flags := o.flags
	if o.reuseFlags {
		if err := o.reuse(ctx, env, flags); err != nil {
			return cli.FlagError("reuse-flags", err)
		}
	}
	o.runnerChosen = flags.Changed("with-runner")
	registries, registriesErr := o.registry.Options()
	repository, repositoryErr := install.ParseRepository(o.repository, registries)
	if err := errors.Join(cli.FlagError("registry", repositoryErr), registriesErr, o.complete()); err != nil {
		return err
	}
	images, err := o.findImages(ctx, env)
	if err != nil {
		return err
	}
	architectures, err := images.Architectures()
	if err != nil {
		return err
	}
	o.resolver = image.NewResolver(registries)
	o.config.Architectures = architectures
	o.config.Record = o.record(flags)
	var hosting install.Hosting
	if !o.dryRun.IsOn() && !o.pushOnly {
		hosting, err = o.readCluster(ctx, env)
		if err != nil {
			return err
		}
		if err := o.checkNothingDropped(ctx, flags); err != nil {
			return err
		}
	}
	if len(registries.Mirrors) == 0 {
		registries.Mirrors = hosting.Mirrors()
	}
	for _, mirror := range registries.Mirrors {
		o.config.Args = append(o.config.Args, "--registry-mirror="+mirror.String())
	}
	tag := strings.ReplaceAll(version.Version, "+", "_")
	refs := map[string]string{}
	for _, name := range bundle.Names {
		digest, err := images[name].Digest()
		if err != nil {
			return err
		}
		refs[name] = fmt.Sprintf("%s:%s@%s", repository.Name(hosting.ForNodes(repository.Host()), name), tag, digest)
	}
	o.config.WebhookImage = refs[bundle.Webhook]
	o.config.WrapperImage = refs[bundle.Wrapper]
	o.config.RunnerImage = refs[bundle.Runner]
	objects, err := install.Render(o.config)
	if err != nil {
		return fmt.Errorf("cannot build the manifests; check --patch: %w", err)
	}
	if o.dryRun.IsOn() {
		o.namePullSecret(env.ErrOut)
		if o.needsNetworkPolicy(objects) {
			env.Console.Warn("where NetworkPolicy is not enforced, any pod can call this runner; `kubectl fnrunner doctor` tests that")
		}
		return printYAML(env.Out, objects)
	}
	for _, name := range bundle.Names {
		fmt.Fprintf(env.ErrOut, "Pushing %s:%s\n", repository.Name(repository.Host(), name), tag)
		if err := repository.Push(ctx, name, tag, images[name]); err != nil {
			return err
		}
		if o.pushOnly {
			fmt.Fprintln(env.Out, refs[name])
		}
	}
	if o.pushOnly {
		return nil
	}
	return o.deploy(ctx, env, objects)
}

// findImages returns fnrunner's images. If they must be built, it builds only the architectures that the nodes have.
func (o *installOptions) findImages(ctx context.Context, env *cli.Env) (bundle.Bundle, error) {
	if o.images != "" {
		return bundle.Read(o.images)
	}
	architectures := payload.Architectures
	if !o.dryRun.IsOn() && !o.pushOnly {
		_, target, err := connectInstaller(env)
		if err != nil {
			return nil, err
		}
		architectures = target.NodeArchitectures(ctx, architectures)
	}
	return payload.Source{Progress: env.ErrOut}.Images(ctx, architectures)
}

// readCluster checks the cluster, and completes the config from it, before anything is pushed.
func (o *installOptions) readCluster(ctx context.Context, env *cli.Env) (hosting install.Hosting, err error) {
	o.cluster, o.target, err = connectInstaller(env)
	if err != nil {
		return hosting, err
	}
	hosting, err = install.ReadHosting(ctx, o.cluster.Client)
	if err != nil {
		return hosting, err
	}
	o.config.Nodes, err = o.target.CheckNodes(ctx, o.config.Architectures)
	if err != nil {
		return hosting, err
	}
	// Keep an installed runner unless --with-runner=false is given, since Porch depends on it.
	if !o.runnerChosen {
		o.config.WithRunner, err = o.target.HasRunner(ctx)
		if err != nil {
			return hosting, err
		}
	}
	// Run the trial pod in the default namespace if the webhook skips the user's.
	if c := o.cluster; c.Namespace == metav1.NamespaceSystem || c.Namespace == kube.SystemNamespace {
		c.Namespace = metav1.NamespaceDefault
	}
	if o.config.PullSecret == "" {
		return hosting, nil
	}
	err = o.target.CheckPullSecret(ctx, o.config.PullSecret, kube.SystemNamespace, o.cluster.Namespace)
	return hosting, cli.FlagError("image-pull-secret", err)
}

func printYAML(out io.Writer, objects []*unstructured.Unstructured) error {
	printer := new(printers.YAMLPrinter)
	for _, object := range objects {
		if err := printer.PrintObj(object, out); err != nil {
			return err
		}
	}
	return nil
}
