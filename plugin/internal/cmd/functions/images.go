package functions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	var refs []image.Ref
	err := steps.EachRoot(ctx, env.Console, o.dirs, false, func(_ *krm.Tree, found []*pipeline.Step) error {
		for _, step := range found {
			target, err := o.engine.Target(ctx, engine.Name{Image: step.Image, Tag: step.Tag}, nil)
			if err != nil {
				return step.InKptfile(err)
			}
			refs = append(refs, target.Image)
		}
		return nil
	})
	slices.SortFunc(refs, func(a, b image.Ref) int { return strings.Compare(a.String(), b.String()) })
	return slices.Compact(refs), err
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
	err := steps.EachRoot(ctx, env.Console, o.dirs, !o.diff, func(tree *krm.Tree, _ []*pipeline.Step) error {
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
	if o.diff {
		out := outcome{outputFlags: &outputFlags{diffPaths: fromCwd}, env: env}
		for _, write := range writes {
			err = cmp.Or(err, out.diffFiles(write.Dir, write.Changes))
		}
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

// pinned returns a step's image as REPOSITORY:TAG@DIGEST, with the repository as it is written.
//
// Without --update it fails if the image already has another digest than its tag, because the step then does not run
// what it shows. Nothing says whether the tag has moved, or was edited.
func (o *imagesOptions) pinned(ctx context.Context, env *cli.Env, fn pipeline.Function) (string, error) {
	target, err := o.engine.Target(ctx, engine.Name{Image: fn.Image, Tag: fn.Tag}, nil)
	if target.IsScript() {
		env.Console.Warn(fn.Image + " is a script runtime, and is not pinned; give --runtime-image a digest")
	}
	if err != nil || target.IsScript() || target.Image.Tag() == "" {
		return fn.Image, err
	}
	tagged, err := target.Image.WithTag(target.Image.Tag())
	if err != nil {
		return "", err
	}
	digest, err := o.digestOf(ctx, tagged)
	if err != nil {
		return "", err
	}
	repository, _, _ := image.Split(fn.Image)
	name := repository + ":" + tagged.Tag()
	if old := target.Image.Digest(); old != "" && old != digest {
		if !o.update {
			return "", fmt.Errorf("the step %s runs %s, but the tag points to %s; "+
				"pass --update to pin that digest, or remove the tag to keep the old one", name, old, digest)
		}
		fmt.Fprintf(env.ErrOut, "%s has moved from %s to %s\n", name, old, digest)
	}
	return name + "@" + digest, nil
}

func (o *imagesOptions) digestOf(ctx context.Context, tagged image.Ref) (string, error) {
	if digest := o.digests[tagged]; digest != "" {
		return digest, nil
	}
	source, err := o.names.Rewrites.Apply(tagged)
	if err != nil {
		return "", err
	}
	o.digests[tagged], err = o.names.Registry.Digest(ctx, source)
	return o.digests[tagged], err
}
