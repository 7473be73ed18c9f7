package functions

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

type sourceOptions struct {
	config configFlags
	in     inputFlags
	output string
	dir    string
}

func newSource(env *cli.Env) *cobra.Command {
	o := new(sourceOptions)
	cmd := &cobra.Command{
		Use:   "source [DIR]",
		Short: "Write a package's resources to stdout, to begin a pipe",
		Example: `  kubectl fnrunner source shop |
    kubectl fnrunner eval - -i set-namespace:v0.4.5 -- namespace=prod |
    kubectl fnrunner sink out`,
		RunE: env.RunE(o),
	}
	o.config.add(cmd)
	o.in.add(cmd)
	cmd.Flags().StringVarP(&o.output, "output", "o", toStdout, "The `FORM`: stdout (a ResourceList) or unwrap (plain YAML)")
	return cmd
}

func (o *sourceOptions) Complete(cmd *cobra.Command, args []string) (err error) {
	o.dir, err = o.config.parseArgs(cmd, args)
	return err
}

func (o *sourceOptions) Validate() error {
	if o.output != toStdout && o.output != toUnwrap {
		return fmt.Errorf("-o: %q must be stdout or unwrap", o.output)
	}
	return nil
}

func (o *sourceOptions) Run(ctx context.Context, env *cli.Env) error {
	var config *yaml.Node
	var err error
	if o.config.file != "" || len(o.config.data) > 0 {
		if config, err = o.config.load(); err != nil {
			return err
		}
	}
	tree, err := krm.ReadTree(ctx, o.dir, o.in.options(env))
	if err != nil {
		return err
	}
	var text []byte
	if o.output == toUnwrap {
		text, err = krm.Unwrap(tree.Resources)
	} else {
		text, err = krm.Wrap(tree.Resources, config)
	}
	if err != nil {
		return err
	}
	_, err = env.Out.Write(text)
	return err
}
