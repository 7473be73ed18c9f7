package functions

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/atomicwrite"
)

// write writes the resources to the destination of -o, or else back into their tree. The tree is nil for stdin.
func (o *outcome) write(ctx context.Context, tree *krm.Tree, resources []*krm.Resource) error {
	if o.output == "" && tree != nil {
		return o.writeBack(ctx, tree, resources, true)
	}
	if err := o.add(ctx, "", tree, resources); err != nil {
		return err
	}
	return o.flush(ctx)
}

// add gives the resources of one package to -o. A directory gets them below subdir, which is a slash path or "".
// Only a new directory is written at once. Anything else waits for flush.
func (o *outcome) add(ctx context.Context, subdir string, tree *krm.Tree, resources []*krm.Resource) error {
	resources = slices.DeleteFunc(slices.Clone(resources), func(r *krm.Resource) bool {
		return r.Ignored || (o.dropLocal && r.IsLocalConfig())
	})
	switch {
	case o.overwrite:
		o.files = cmp.Or(o.files, new(krm.Output))
		return o.files.Add(subdir, resources, tree)
	case o.toDir():
		return krm.WriteDir(ctx, filepath.Join(o.output, subdir), resources, tree)
	}
	text, err := encode(o.output, resources, nil)
	if len(text) > 0 {
		o.texts = append(o.texts, text)
	}
	return err
}

// flush writes what add has held back.
func (o *outcome) flush(ctx context.Context) error {
	if o.files != nil {
		return o.overwriteDir(ctx)
	}
	_, err := o.env.Out.Write(bytes.Join(o.texts, []byte("---\n")))
	return err
}

// encode returns plain YAML if the form is toUnwrap, and otherwise a ResourceList. The config may be nil.
func encode(form string, resources []*krm.Resource, config *yaml.Node) ([]byte, error) {
	if form == toUnwrap {
		return krm.Unwrap(resources)
	}
	return krm.Wrap(resources, config)
}

// writeBack changes the tree's files, or with --diff prints the changes. With prune, it deletes files that become empty.
func (o *outcome) writeBack(ctx context.Context, tree *krm.Tree, resources []*krm.Resource, prune bool) error {
	changes, err := tree.Plan(resources, prune)
	if err != nil {
		return err
	}
	return o.applyOrDiff(tree.Dir, changes, func() error { return tree.Apply(ctx, changes) })
}

// overwriteDir makes the directory of -o hold exactly the output. With --diff, it prints the changes instead.
func (o *outcome) overwriteDir(ctx context.Context) error {
	plan, err := o.files.Plan(ctx, o.output, !o.diff, func(warning string) { o.env.Console.Warn(warning) })
	if err != nil {
		return err
	}
	for _, name := range plan.Hidden {
		if o.hasPolicy {
			return krm.InFile(plan.Dir.Show(name),
				errors.New("it is not in the output, so the policy has not checked its resources; move it into a package, or delete it"))
		}
		o.env.Console.Warn(plan.Dir.Show(name) + " holds resources that are not in the output, and is left as it is")
	}
	if !o.files.HasSources() && !o.diff {
		var input fs.FileInfo
		if stdin, ok := o.env.In.(*os.File); ok {
			input, _ = stdin.Stat() // On an error it is nil, which matches no file.
		}
		if err := plan.CheckUnknownSource(input); err != nil {
			return err
		}
	}
	o.diffPaths = cmp.Or(o.diffPaths, fromCwd)
	return o.applyOrDiff(plan.Dir, plan.Changes, func() error { return plan.Apply(ctx) })
}

// applyOrDiff calls apply to make a directory's changes, and prints the name of each deleted file, even under --quiet.
// With --diff, it only prints the changes, and records them as drift.
func (o *outcome) applyOrDiff(dir atomicwrite.Dir, changes []atomicwrite.Change, apply func() error) error {
	if o.diff {
		return o.diffFiles(dir, changes)
	}
	o.changedFiles += len(changes)
	if err := apply(); err != nil {
		return err
	}
	for _, change := range changes {
		if change.After == nil {
			fmt.Fprintln(o.env.ErrOut, "Deleted", dir.Show(change.Path))
		}
	}
	return nil
}
