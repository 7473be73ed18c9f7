package cluster

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/install"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/internal/version"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

func newVersion(env *cli.Env) *cobra.Command {
	var clientOnly bool
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the versions of the plugin and the webhook, and the flags of the last install",
		Example: `  kubectl fnrunner version --client`,
		Args:    cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			fmt.Fprintln(env.Out, "Plugin: ", version.Version)
			if clientOnly {
				return
			}
			installed, flags, err := webhookVersion(cmd.Context(), env)
			if err != nil {
				installed = unknown
				env.Console.Warn(cli.Explain(err).Error())
			}
			fmt.Fprintln(env.Out, "Webhook:", installed)
			if flags != "" {
				fmt.Fprintln(env.Out, "Flags:  ", flags)
			}
		},
	}
	cmd.Flags().BoolVar(&clientOnly, "client", false, "Do not contact the cluster")
	return cmd
}

func webhookVersion(ctx context.Context, env *cli.Env) (tag, flags string, err error) {
	_, target, err := connectInstaller(env)
	if err != nil {
		return "", "", err
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	deployments := target.Client.AppsV1().Deployments(kube.SystemNamespace)
	deployment, err := deployments.Get(ctx, install.WebhookName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return "not installed", "", nil
	}
	if err != nil {
		return "", "", kube.Explain(err)
	}
	_, tag, _ = image.Split(deployment.Spec.Template.Spec.Containers[0].Image)
	record, _ := install.RecordOf(deployment) // an install from the manifests has none
	return cmp.Or(tag, "latest"), record.String(), nil
}
