package cluster

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/install"
	"github.com/kubectl-fnrunner/fnrunner/internal/version"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

type versionOptions struct {
	clientOnly bool
	output     cli.FormatFlag
}

// versions is what the command prints.
type versions struct {
	Plugin  string `json:"plugin"`
	Webhook string `json:"webhook,omitempty"`
	Flags   string `json:"flags,omitempty"`
}

func newVersion(env *cli.Env) *cobra.Command {
	o := new(versionOptions)
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the versions of the plugin and the webhook, and the flags of the last install",
		Example: `  kubectl fnrunner version --client`,
		Args:    cobra.NoArgs,
		RunE:    env.RunE(o),
	}
	cmd.Flags().BoolVar(&o.clientOnly, "client", false, "Do not contact the cluster")
	o.output.Add(cmd)
	return cmd
}

func (*versionOptions) Complete(*cobra.Command, []string) error { return nil }

func (o *versionOptions) Validate() error { return o.output.Validate() }

func (o *versionOptions) Run(ctx context.Context, env *cli.Env) error {
	v := versions{Plugin: version.Version}
	if !o.clientOnly {
		var err error
		if v.Webhook, v.Flags, err = webhookVersion(ctx, env); err != nil {
			v.Webhook = "<unknown>"
			env.Console.Warn(cli.Explain(err).Error())
		}
	}
	if o.output != "" {
		return cli.PrintAs(o.output, env.Out, v)
	}
	fmt.Fprintln(env.Out, "Plugin: ", v.Plugin)
	if v.Webhook != "" {
		fmt.Fprintln(env.Out, "Webhook:", v.Webhook)
	}
	if v.Flags != "" {
		fmt.Fprintln(env.Out, "Flags:  ", v.Flags)
	}
	return nil
}

func webhookVersion(ctx context.Context, env *cli.Env) (tag, flags string, err error) {
	_, target, err := connectInstaller(env)
	if err != nil {
		return "", "", err
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	deployment, err := target.Deployment(ctx, install.WebhookName)
	if err != nil {
		return "", "", err
	}
	if deployment == nil {
		return "not installed", "", nil
	}
	_, tag, _ = image.Split(deployment.Spec.Template.Spec.Containers[0].Image)
	record, _ := install.RecordOf(deployment) // An installation from the plain manifests has no record.
	return cmp.Or(tag, "latest"), record.String(), nil
}
