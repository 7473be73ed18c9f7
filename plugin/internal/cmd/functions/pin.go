package functions

import (
	"cmp"
	"context"
	"fmt"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/atomicwrite"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/steps"
)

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
