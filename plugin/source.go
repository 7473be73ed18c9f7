package plugin

import (
	"fmt"

	"github.com/spf13/cobra"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
)

func newSource(s *session) *cobra.Command {
	var config configFlags
	var in inputFlags
	var output string
	cmd := &cobra.Command{
		Use:   "source [DIR]",
		Short: "Write a package's resources to stdout, to begin a pipe",
		Example: `  kubectl fnrunner source shop |
    kubectl fnrunner eval - -i set-namespace:v0.4.5 -- namespace=prod |
    kubectl fnrunner sink out`,
		RunE: func(cmd *cobra.Command, args []string) error {
			dir, err := config.parseArgs(cmd, args)
			if err != nil {
				return err
			}
			if output != toStdout && output != toUnwrap {
				return fmt.Errorf("-o: %q must be stdout or unwrap", output)
			}
			var node *yaml.Node
			if config.file != "" || len(config.data) > 0 {
				if node, err = config.load(); err != nil {
					return err
				}
			}
			tree, err := krm.ReadTree(cmd.Context(), dir, in.options(s))
			if err != nil {
				return err
			}
			var text []byte
			if output == toUnwrap {
				text, err = krm.Unwrap(tree.Resources)
			} else {
				text, err = krm.Wrap(tree.Resources, node)
			}
			if err != nil {
				return err
			}
			_, err = s.Out.Write(text)
			return err
		},
	}
	config.add(cmd)
	in.add(cmd)
	cmd.Flags().StringVarP(&output, "output", "o", toStdout, "The `FORM`: stdout (a ResourceList) or unwrap (plain YAML)")
	return cmd
}
