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
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/atomicwrite"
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
  kubectl fnrunner images . --pin`,
		RunE: env.RunE(o),
	}
	cmd.Flags().StringVar(&o.copyTo, "copy-to", "",
		"Copy the images below `REPOSITORY`, with all their platforms, and print the rewrite rules")
	cmd.Flags().BoolVar(&o.pin, "pin", false, "Write each image as tag@digest into the Kptfiles")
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
	if _, err := image.ParseRewrite("example.test=" + o.copyTo); o.copyTo != "" && err != nil {
		return fmt.Errorf("--copy-to: %q must be REGISTRY[/PATH] in lower case, with no scheme or tag", o.copyTo)
	}
	return nil
}

func (o *imagesOptions) Run(ctx context.Context, env *cli.Env) error {
	o.engine = engine.ForCommand(engine.Config{
		Naming:   o.names.Naming,
		Registry: o.names.Registry,
		Settings: podspec.Settings{Rewrites: o.names.Rewrites},
	}, engine.Command{Template: engine.TemplateChoice{OnlyNamed: true}})
	if o.pin {
		if err := o.pinAll(ctx, env); err != nil {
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

// pinAll pins the images of all Kptfiles. It resolves every digest before it writes the first file.
func (o *imagesOptions) pinAll(ctx context.Context, env *cli.Env) error {
	var writes []atomicwrite.Batch
	err := steps.EachRoot(ctx, env.Console, o.dirs, true, func(tree *krm.Tree, _ []*pipeline.Step) error {
		resources, err := pipeline.SetImages(tree, func(fn pipeline.Function) (string, error) { return o.pinned(ctx, env, fn) })
		if err != nil {
			return err
		}
		changes, err := tree.Plan(resources, false)
		writes = append(writes, atomicwrite.Batch{Dir: tree.Dir, Changes: changes})
		return err
	})
	if err != nil {
		return err
	}
	if err := atomicwrite.ApplyAll(ctx, writes); err != nil {
		return err
	}
	for _, write := range writes {
		for _, change := range write.Changes {
			fmt.Fprintf(env.ErrOut, "Pinned the images in %s\n", write.Dir.Show(change.Path))
			env.Console.Notice("Note: kpt and Porch releases from before June 2026 refuse an image with both a tag and a digest.")
		}
	}
	return nil
}

// pinned returns a step's image as REPOSITORY:TAG@DIGEST. It keeps the repository as it is written, and leaves alone
// an image that already has a digest.
func (o *imagesOptions) pinned(ctx context.Context, env *cli.Env, fn pipeline.Function) (string, error) {
	target, err := o.engine.Target(ctx, engine.Name{Image: fn.Image, Tag: fn.Tag}, nil)
	if target.IsScript() {
		env.Console.Warn(fn.Image + " is a script runtime, and is not pinned; give --runtime-image a digest")
	}
	ref := target.Image
	if err != nil || target.IsScript() || ref.Digest() != "" {
		return fn.Image, err
	}
	if o.digests[ref] == "" {
		source, err := o.names.Rewrites.Apply(ref)
		if err != nil {
			return "", err
		}
		if o.digests[ref], err = o.names.Registry.Digest(ctx, source); err != nil {
			return "", err
		}
	}
	repository, _, _ := image.Split(fn.Image)
	return repository + ":" + ref.Tag() + "@" + o.digests[ref], nil
}
