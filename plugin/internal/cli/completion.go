package cli

import (
	"context"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/inventory"
)

// CompleteWords makes shell completion offer fixed values for a flag.
func CompleteWords(cmd *cobra.Command, flag string, words ...string) {
	complete := cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
	_ = cmd.RegisterFlagCompletionFunc(flag, complete) // It fails only for an unknown flag.
}

// completeFromCluster offers names that list reads from the cluster. It offers none if the cluster is slow or refuses.
func (c *Connection) completeFromCluster(
	cmd *cobra.Command, prefix string, list func(context.Context, *Cluster) []string,
) ([]string, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), 3*time.Second)
	defer cancel()
	cluster, err := c.connect(ctx)
	if err != nil {
		return offer(nil, prefix)
	}
	return offer(list(ctx, cluster), prefix)
}

func offer(names []string, prefix string) ([]string, cobra.ShellCompDirective) {
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, prefix) })
	return names, cobra.ShellCompDirectiveNoFileComp
}

// CompletePods offers the namespace's evaluators.
func (c *Connection) CompletePods(cmd *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
	return c.completeFromCluster(cmd, prefix, func(ctx context.Context, cluster *Cluster) (names []string) {
		pods, _ := cluster.Inventory().List(ctx, inventory.Scope{Namespace: cluster.Namespace})
		for _, pod := range pods {
			names = append(names, pod.Name)
		}
		return names
	})
}

// AddCompletions makes shell completion offer values for kubectl's connection flags.
func (c *Connection) AddCompletions(root *cobra.Command) {
	fromKubeconfig := func(names func(clientcmdapi.Config) iter.Seq[string]) cobra.CompletionFunc {
		return func(_ *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
			config, _ := c.Flags.ToRawKubeConfigLoader().RawConfig() // A broken kubeconfig has no names to offer.
			return offer(slices.Sorted(names(config)), prefix)
		}
	}
	for flag, complete := range map[string]cobra.CompletionFunc{
		"namespace": c.completeNamespaces,
		"context":   fromKubeconfig(func(config clientcmdapi.Config) iter.Seq[string] { return maps.Keys(config.Contexts) }),
		"cluster":   fromKubeconfig(func(config clientcmdapi.Config) iter.Seq[string] { return maps.Keys(config.Clusters) }),
		"user":      fromKubeconfig(func(config clientcmdapi.Config) iter.Seq[string] { return maps.Keys(config.AuthInfos) }),
	} {
		_ = root.RegisterFlagCompletionFunc(flag, complete) // It fails only for an unknown flag.
	}
}

func (c *Connection) completeNamespaces(cmd *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
	return c.completeFromCluster(cmd, prefix, func(ctx context.Context, cluster *Cluster) (names []string) {
		list, err := cluster.Client.Namespaces().List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil
		}
		for _, namespace := range list.Items {
			names = append(names, namespace.Name)
		}
		return names
	})
}
