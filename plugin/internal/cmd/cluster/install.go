package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/image/bundle"
	"github.com/kubectl-fnrunner/fnrunner/internal/install"
	"github.com/kubectl-fnrunner/fnrunner/internal/version"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/payload"
)

type installOptions struct {
	installFlags
	flags  *pflag.FlagSet
	target install.Cluster
	// resolver looks images up from this machine, with the user's credentials.
	resolver *image.Resolver
	cluster  *cli.Cluster
	// nodes holds the architecture of each node. It is empty if they are not known.
	nodes []string
}

func newInstall(env *cli.Env) *cobra.Command {
	o := new(installOptions)
	cmd := &cobra.Command{
		Use:   "install (--registry REPOSITORY | --reuse-flags)",
		Short: "Install or upgrade the webhook, and the runner",
		Long: `Check the cluster, push fnrunner's images, apply its manifests, and wait until a pod that the
webhook filled in answers a call. Running it again upgrades. It drops no flag of the last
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
	if o.reuseFlags {
		if err := o.reuse(ctx, env); err != nil {
			return cli.FlagError("reuse-flags", err)
		}
	}
	registries, _ := o.registry.Options() // Ignore the error, which complete reports.
	repository, err := install.ParseRepository(o.repository, registries)
	if err := errors.Join(cli.FlagError("registry", err), o.complete(o.flags)); err != nil {
		return err
	}
	o.resolver = image.NewResolver(registries)
	isOffline := o.dryRun.IsOn() || o.pushOnly
	if !isOffline {
		if o.cluster, o.target, err = connectInstaller(env); err != nil {
			return err
		}
		if o.nodes, err = o.target.NodeArchitectures(ctx); err != nil {
			return err
		}
	}
	images, err := o.findImages(ctx, env)
	if err != nil {
		return err
	}
	if err := o.describeImages(images); err != nil {
		return err
	}
	var hosting install.Hosting
	if !isOffline {
		if hosting, err = o.readCluster(ctx); err != nil {
			return err
		}
	}
	o.values.Image.Registry = repository.On(hosting.ForNodes(repository.Host()))
	if len(registries.Mirrors) == 0 {
		registries.Mirrors = hosting.Mirrors()
	}
	for _, mirror := range registries.Mirrors {
		o.values.Registries.Mirrors = append(o.values.Registries.Mirrors, mirror.String())
	}
	objects, err := install.Render(install.Config{Values: o.values, Patches: o.patchTexts, Record: o.record()})
	if err != nil {
		return fmt.Errorf("cannot build the manifests; check --patch: %w", err)
	}

	switch {
	case o.dryRun.IsOn():
		o.namePullSecret(env.ErrOut)
		if o.needsNetworkPolicy(objects) {
			env.Console.Warn("where NetworkPolicy is not enforced, any pod can call this runner; `kubectl fnrunner doctor` tests that")
		}
		return printYAML(env.Out, objects)
	case o.pushOnly:
		return o.push(ctx, env, repository, images)
	}
	if err := o.checkCluster(ctx, objects); err != nil {
		return err
	}
	if err := o.push(ctx, env, repository, images); err != nil {
		return err
	}
	return o.deploy(ctx, env, objects)
}

// findImages returns fnrunner's images. If they must be built, it builds only the architectures that the nodes have.
func (o *installOptions) findImages(ctx context.Context, env *cli.Env) (bundle.Bundle, error) {
	if o.images != "" {
		return bundle.Read(o.images)
	}
	architectures := slices.DeleteFunc(slices.Clone(payload.Architectures), func(a string) bool { return !o.hasNodeFor(a) })
	if len(architectures) == 0 {
		architectures = payload.Architectures
	}
	return payload.Source{Progress: env.ErrOut}.Images(ctx, architectures)
}

func (o *installOptions) hasNodeFor(architecture string) bool {
	return slices.Contains(o.nodes, architecture)
}

// describeImages puts the images' tag, digests and architectures into the values.
func (o *installOptions) describeImages(images bundle.Bundle) error {
	architectures, err := images.Architectures()
	if err != nil {
		return err
	}
	o.values.Image.Architectures = architectures
	o.values.Image.Tag = strings.ReplaceAll(version.Version, "+", "_")
	o.values.Image.Digests = map[string]string{}
	for _, name := range bundle.Names {
		digest, err := images[name].Digest()
		if err != nil {
			return err
		}
		o.values.Image.Digests[name] = digest.String()
	}
	return nil
}

func (o *installOptions) push(ctx context.Context, env *cli.Env, repository install.Repository, images bundle.Bundle) error {
	for _, name := range bundle.Names {
		fmt.Fprintf(env.ErrOut, "Pushing %s/%s:%s\n", repository.On(repository.Host()), name, o.values.Image.Tag)
		if err := repository.Push(ctx, name, o.values.Image.Tag, images[name]); err != nil {
			return err
		}
		if o.pushOnly {
			fmt.Fprintln(env.Out, o.values.ImageName(name))
		}
	}
	return nil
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
