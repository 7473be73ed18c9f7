package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/cli-runtime/pkg/printers"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/kubectl-fnrunner/fnrunner/internal/image/bundle"
	"github.com/kubectl-fnrunner/fnrunner/internal/install"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/internal/version"
)

type installOptions struct {
	installFlags
	// runnerChosen is set if --with-runner was given, true or false.
	runnerChosen bool
	target       install.Cluster
	cluster      *cluster
}

func newInstall(s *session) *cobra.Command {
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
		RunE: func(cmd *cobra.Command, _ []string) error {
			return o.run(cmd.Context(), s, cmd.LocalNonPersistentFlags())
		},
	}
	o.add(cmd)
	return cmd
}

func (s *session) connectInstaller() (*cluster, install.Cluster, error) {
	s.connectsDirectly = true // these commands report on the cluster as it is for a new caller
	c, err := s.connect()
	if err != nil {
		return nil, install.Cluster{}, err
	}
	client, err := kubernetes.NewForConfig(c.config)
	if err != nil {
		return nil, install.Cluster{}, err
	}
	dynamicClient, err := dynamic.NewForConfig(c.config)
	if err != nil {
		return nil, install.Cluster{}, err
	}
	return c, install.Cluster{Client: client, Dynamic: dynamicClient}, nil
}

func (o *installOptions) run(ctx context.Context, s *session, flags *pflag.FlagSet) error {
	dropEmptyValues(flags)
	if o.reuseFlags {
		if err := o.reuse(ctx, s, flags); err != nil {
			return flagError("reuse-flags", err)
		}
	}
	o.runnerChosen = flags.Changed("with-runner")
	registries, registriesErr := o.registry.options()
	repository, repositoryErr := install.ParseRepository(o.repository, registries)
	images, imagesErr := bundle.Read(o.images)
	if err := errors.Join(flagError("registry", repositoryErr), registriesErr, imagesErr, o.complete()); err != nil {
		return err
	}
	architectures, err := images.Architectures()
	if err != nil {
		return err
	}
	o.config.Architectures = architectures
	o.config.Record = o.record(flags)
	var hosting install.Hosting
	if !o.dryRun.on() && !o.pushOnly {
		hosting, err = o.survey(ctx, s)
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
	if o.dryRun.on() {
		o.namePullSecret(s.ErrOut)
		if o.needsNetworkPolicy(objects) {
			s.console.warn("where NetworkPolicy is not enforced, any pod can call this runner; `kubectl fnrunner doctor` tests that")
		}
		return printYAML(s.Out, objects)
	}
	for _, name := range bundle.Names {
		fmt.Fprintf(s.ErrOut, "Pushing %s:%s\n", repository.Name(repository.Host(), name), tag)
		if err := repository.Push(ctx, name, tag, images[name]); err != nil {
			return err
		}
		if o.pushOnly {
			fmt.Fprintln(s.Out, refs[name])
		}
	}
	if o.pushOnly {
		return nil
	}
	return o.deploy(ctx, s, objects)
}

// survey reads what the cluster has to say, before anything is pushed.
func (o *installOptions) survey(ctx context.Context, s *session) (hosting install.Hosting, err error) {
	o.cluster, o.target, err = s.connectInstaller()
	if err != nil {
		return hosting, err
	}
	hosting, err = install.ReadHosting(ctx, o.cluster.core)
	if err != nil {
		return hosting, err
	}
	o.config.Nodes, err = o.target.CheckNodes(ctx, o.config.Architectures)
	if err != nil {
		return hosting, err
	}
	// An upgrade never takes Porch's runner away unasked.
	if !o.runnerChosen {
		o.config.WithRunner, err = o.target.HasRunner(ctx)
		if err != nil {
			return hosting, err
		}
	}
	// The trial pod must be where the webhook sees it.
	if c := o.cluster; c.namespace == metav1.NamespaceSystem || c.namespace == kube.SystemNamespace {
		c.namespace = metav1.NamespaceDefault
	}
	if o.config.PullSecret == "" {
		return hosting, nil
	}
	err = o.target.CheckPullSecret(ctx, o.config.PullSecret, kube.SystemNamespace, o.cluster.namespace)
	return hosting, flagError("image-pull-secret", err)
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
