package functions

import (
	"context"
	"errors"
	"fmt"
	"slices"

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
	text, err := encode(o.output, tree.Resources, config)
	if err != nil {
		return err
	}
	_, err = env.Out.Write(text)
	return err
}

type sinkOptions struct {
	out        outputFlags
	allowEmpty bool
}

func newSink(env *cli.Env) *cobra.Command {
	o := new(sinkOptions)
	cmd := &cobra.Command{
		Use:   "sink DIR",
		Short: "Write the resources on stdin to a directory, to end a pipe",
		Example: `  kubectl fnrunner render shop -o stdout | kubectl fnrunner sink out

  # Fail if the committed manifests are stale
  kustomize build overlays/prod | kubectl fnrunner sink rendered/prod --overwrite --diff --exit-code`,
		Args: cobra.ExactArgs(1),
		RunE: env.RunE(o),
	}
	o.out.addDriftFlags(cmd)
	cmd.Flags().BoolVar(&o.allowEmpty, "allow-empty", false, "With --overwrite, accept an input that has no resources")
	return cmd
}

func (o *sinkOptions) Complete(_ *cobra.Command, args []string) error {
	o.out.output = args[0]
	// The argument is always a directory, even if -o would give that word another meaning.
	if !o.out.toDir() || slices.Contains(mistakenOutputs, args[0]) {
		o.out.output = "./" + args[0]
	}
	return nil
}

func (o *sinkOptions) Validate() error {
	if o.out.output == "./" {
		return errors.New("the directory's name is empty")
	}
	if o.out.diff && !o.out.overwrite {
		return errors.New("--diff needs --overwrite")
	}
	return o.out.validate()
}

func (o *sinkOptions) Run(ctx context.Context, env *cli.Env) error {
	out := &outcome{outputFlags: &o.out, env: env}
	err := o.write(ctx, out)
	out.addReports(nil, err, stdinName)
	return out.finish(ctx, err, "")
}

func (o *sinkOptions) write(ctx context.Context, out *outcome) error {
	announceStdin(out.env)
	resources, err := out.env.ReadResources(ctx)
	if err != nil {
		return err
	}
	if len(resources) == 0 && o.out.overwrite && !o.allowEmpty {
		return errors.New("there are no resources on stdin, so every manifest would be deleted; if you mean that, pass --allow-empty")
	}
	return out.write(ctx, nil, resources)
}
