package cluster

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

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

// unrecordedFlags affect only one run of install, so the next run does not reuse them.
var unrecordedFlags = []string{"images", "push-only", "dry-run", "output", "timeout", "reuse-flags"}

// reuse gives each flag that was left out the value that it had at the last install.
func (o *installOptions) reuse(ctx context.Context, env *cli.Env) error {
	_, target, err := connectInstaller(env)
	if err != nil {
		return err
	}
	record, err := target.ReadRecord(ctx)
	if errors.Is(err, install.ErrNotInstalled) {
		return fmt.Errorf("%w; install it with --registry", err)
	}
	if err != nil {
		return err
	}
	record = slices.DeleteFunc(record, func(flag install.Flag) bool { return o.flags.Changed(flag.Name) })
	for _, flag := range record {
		if err := o.flags.Set(flag.Name, flag.Value); err != nil {
			return fmt.Errorf("the last install had --%s, which this release cannot take: %w; pass all flags again", flag.Name, err)
		}
		switch flag.Name {
		case "patch":
			o.patchTexts = append(o.patchTexts, flag.Content)
		case "registry-ca-file":
			o.registry.CA = []byte(flag.Content)
		}
	}
	return nil
}

// checkNothingDropped fails if the installation has a setting that this install neither repeats nor clears.
func (o *installOptions) checkNothingDropped(ctx context.Context, objects []*unstructured.Unstructured) error {
	record, err := o.target.ReadRecord(ctx)
	if err != nil && !errors.Is(err, install.ErrNotInstalled) && !errors.Is(err, install.ErrNoRecord) {
		return err
	}
	var dropped, clearing install.Record
	for _, last := range record {
		flag := o.flags.Lookup(last.Name)
		// --with-runner need not be repeated, since an upgrade keeps the runner.
		if flag == nil || flag.Changed || last.Value == flag.DefValue || last.Name == "with-runner" {
			continue
		}
		dropped = append(dropped, last)
		clearing = append(clearing, install.Flag{Name: last.Name, Value: clearingValue(flag)})
	}
	if len(dropped) > 0 {
		return fmt.Errorf("the last install had %s, which this one would drop; keep that with --reuse-flags, or clear it with %s",
			dropped, slices.Compact(clearing))
	}
	for _, object := range objects {
		if object.GetKind() != "Deployment" {
			continue
		}
		if err := o.checkHandEdits(ctx, object); err != nil {
			return err
		}
	}
	return nil
}

// checkHandEdits fails if a server has an argument that the new Deployment lacks and that no flag of this install names.
func (o *installOptions) checkHandEdits(ctx context.Context, deployment *unstructured.Unstructured) error {
	live, err := o.target.Deployment(ctx, deployment.GetName())
	if err != nil || live == nil {
		return err
	}
	wanted, err := install.PodSpecOf(deployment)
	if err != nil {
		return err
	}
	for _, arg := range live.Spec.Template.Spec.Containers[0].Args {
		name, _, _ := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		flag := o.flags.Lookup(name)
		if flag == nil || flag.Changed || slices.Contains(wanted.Containers[0].Args, arg) {
			continue
		}
		return fmt.Errorf("deployment/%s has the argument %s, which this install would drop; pass it too, or clear it with --%s=%s",
			live.Name, arg, name, clearingValue(flag))
	}
	return nil
}

// clearingValue returns the value that gives a flag its default.
func clearingValue(flag *pflag.Flag) string { return strings.Trim(flag.DefValue, "[]") }

// dropEmptyValues removes empty values from repeatable flags, so that --flag= clears the list.
func dropEmptyValues(flags *pflag.FlagSet) {
	flags.VisitAll(func(f *pflag.Flag) {
		if list, ok := f.Value.(pflag.SliceValue); ok && f.Changed {
			_ = list.Replace(slices.DeleteFunc(list.GetSlice(), func(value string) bool { return value == "" }))
		}
	})
}

// record returns the flags to store in the cluster. Call it once the flags are complete.
// It keeps only the base names of files, so that the manifests are the same on every machine.
func (o *installOptions) record() install.Record {
	var record install.Record
	o.flags.VisitAll(func(f *pflag.Flag) {
		if !f.Changed || slices.Contains(unrecordedFlags, f.Name) {
			return
		}
		for i, value := range cli.ValuesOf(f) {
			if value == "" {
				continue
			}
			flag := install.Flag{Name: f.Name, Value: value}
			if f.Name == "patch" {
				flag.Content = o.patchTexts[i]
			}
			if f.Name == "patch" || f.Name == "registry-ca-file" {
				flag.Value = filepath.Base(value)
			}
			record = append(record, flag)
		}
	})
	return record
}
