package functions

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/steps"
)

type imagesOptions struct {
	naming steps.NamingFlags
	dirs   []string
	copyTo string
	pin    bool
	update bool
	diff   bool

	names  steps.Names
	engine *engine.Engine
	// digests caches each tag's digest, so that all Kptfiles are pinned to the same one.
	digests map[image.Ref]string
}

func newImages(env *cli.Env) *cobra.Command {
	o := &imagesOptions{digests: map[image.Ref]string{}}
	cmd := &cobra.Command{
		Use:   "images [DIR...]",
		Short: "List, copy or pin the images that pipelines need",
		Long: `Print the images of the Kptfile pipelines in or below each directory, with no cluster.
Registries are read from this machine, with your Docker credentials.`,
		Example: `  # Copy them for a cluster with no internet, and tell that cluster
  kubectl fnrunner images . --copy-to registry.example/kpt > rules
  kubectl create configmap kpt-function-eval-pod-template -n fnrunner-system --from-file rewrites=rules

  # Write each tag's digest into the Kptfiles
  kubectl fnrunner images . --pin

  # Show which tags have moved since
  kubectl fnrunner images . --pin --update --diff`,
		RunE: env.RunE(o),
	}
	cmd.Flags().StringVar(&o.copyTo, "copy-to", "",
		"Copy the images below `REPOSITORY`, with all their platforms, and print the rewrite rules")
	cmd.Flags().BoolVar(&o.pin, "pin", false, "Write each image as tag@digest into the Kptfiles")
	cmd.Flags().BoolVar(&o.update, "update", false, "With --pin, resolve the tags of pinned images again")
	cmd.Flags().BoolVar(&o.diff, "diff", false, "With --pin, print what would change, and write nothing")
	o.naming.Add(cmd)
	return cmd
}

func (o *imagesOptions) Complete(_ *cobra.Command, args []string) (err error) {
	o.dirs = args
	if len(args) == 0 {
		o.dirs = []string{"."}
	}
	o.names, err = o.naming.Names()
	return err
}

func (o *imagesOptions) Validate() error {
	_, rewriteErr := image.ParseRewrite("example.test=" + o.copyTo)
	var refuse cli.Refusals
	refuse.If(o.copyTo != "" && rewriteErr != nil,
		"--copy-to: %q must be REGISTRY[/PATH] in lower case, with no scheme or tag", o.copyTo)
	refuse.If((o.update || o.diff) && !o.pin, "--update and --diff need --pin")
	refuse.If(o.diff && o.copyTo != "", "--diff writes nothing, so it cannot be used with --copy-to")
	return refuse.Err()
}

func (o *imagesOptions) Run(ctx context.Context, env *cli.Env) error {
	o.engine = engine.ForCommand(engine.Config{
		Naming:   o.names.Naming,
		Registry: o.names.Registry,
		Settings: podspec.Settings{Rewrites: o.names.Rewrites},
	}, engine.Command{Template: engine.TemplateChoice{OnlyNamed: true}})
	if o.pin {
		if err := o.pinAll(ctx, env); err != nil || o.diff {
			return err
		}
	}
	refs, err := o.list(ctx, env)
	if err != nil {
		return err
	}
	if o.copyTo != "" {
		return o.copyAll(ctx, env, refs)
	}
	for _, ref := range refs {
		fmt.Fprintln(env.Out, ref)
	}
	return nil
}

func (o *imagesOptions) list(ctx context.Context, env *cli.Env) ([]image.Ref, error) {
	refs := map[image.Ref]bool{}
	err := steps.EachRoot(ctx, env.Console, o.dirs, false, func(_ *krm.Tree, found []*pipeline.Step) error {
		for _, step := range found {
			target, err := o.engine.Target(ctx, engine.Name{Image: step.Image, Tag: step.Tag}, nil)
			if err != nil {
				return step.InKptfile(err)
			}
			refs[target.Image] = true
		}
		return nil
	})
	return slices.SortedFunc(maps.Keys(refs), func(a, b image.Ref) int { return strings.Compare(a.String(), b.String()) }), err
}

// copyAll copies the images, and prints their rewrite rules once every copy has succeeded.
func (o *imagesOptions) copyAll(ctx context.Context, env *cli.Env, refs []image.Ref) error {
	var rules []string
	for _, ref := range refs {
		rule, err := image.RewriteTo(ref, o.copyTo)
		if err != nil {
			return err
		}
		from, fromErr := o.names.Rewrites.Apply(ref)
		to, toErr := image.Rewrites{rule}.Apply(ref)
		if err := errors.Join(fromErr, toErr); err != nil {
			return err
		}
		fmt.Fprintf(env.ErrOut, "Copying %s to %s\n", from, to)
		if err := o.names.Registry.Copy(ctx, from, to); err != nil {
			return err
		}
		rules = append(rules, rule.String())
	}
	slices.Sort(rules)
	for _, rule := range slices.Compact(rules) {
		fmt.Fprintln(env.Out, rule)
	}
	return nil
}
