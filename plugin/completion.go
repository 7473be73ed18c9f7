package plugin

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func completeWords(cmd *cobra.Command, flag string, words ...string) {
	complete := cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
	_ = cmd.RegisterFlagCompletionFunc(flag, complete) // the flag exists
}

// complete offers names from the cluster, and nothing if it is slow or refuses.
func (s *session) complete(
	cmd *cobra.Command, prefix string, list func(context.Context, *cluster) []string,
) ([]string, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), 3*time.Second)
	defer cancel()
	c, err := s.newCluster(ctx)
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	names := slices.DeleteFunc(list(ctx, c), func(name string) bool { return !strings.HasPrefix(name, prefix) })
	return names, cobra.ShellCompDirectiveNoFileComp
}

func (s *session) completePods(cmd *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
	return s.complete(cmd, prefix, func(ctx context.Context, c *cluster) (names []string) {
		pods, _ := c.evaluators(ctx, scopeFlags{})
		for _, pod := range pods {
			names = append(names, pod.Name)
		}
		return names
	})
}

func (s *session) completeNamespaces(cmd *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
	return s.complete(cmd, prefix, func(ctx context.Context, c *cluster) (names []string) {
		list, err := c.core.Namespaces().List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil
		}
		for _, namespace := range list.Items {
			names = append(names, namespace.Name)
		}
		return names
	})
}
