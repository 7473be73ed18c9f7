package functions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
)

// writeAndSave writes the resources, and adds the function to the Kptfile's pipeline.
func (o *evalOptions) writeAndSave(
	ctx context.Context, out *outcome, tree *krm.Tree, resources []*krm.Resource, prefix string,
) error {
	fn := o.savedFunction(prefix)
	// With -o, the function's changes go to the output, and only the Kptfile and the function config change in the source.
	target := resources
	if o.out.output != "" {
		target = tree.Resources
	}
	isSame := func(other pipeline.Function) bool { return isSameFunction(fn, other) }
	target, replaced, err := pipeline.Save(target, fn, o.stepType == "validator", isSame)
	if errors.Is(err, pipeline.ErrNoKptfile) {
		fmt.Fprintf(out.env.ErrOut, "function not added: there is no %s\n", tree.Show(krm.Kptfile))
		return out.write(ctx, tree, resources)
	}
	if err != nil {
		return err
	}
	o.nameScriptInConfigFile(target)
	if o.out.output != "" {
		if err := out.write(ctx, tree, resources); err != nil {
			return err
		}
	}
	if err := out.writeBack(ctx, tree, target, true); err != nil || o.out.diff {
		return err
	}
	verb := "Added"
	if replaced {
		verb = "Updated"
	}
	if !o.out.display.quiet {
		fmt.Fprintf(out.env.ErrOut, "%s %q as %s in the Kptfile.\n", verb, cmp.Or(fn.Image, fn.Exec), o.stepType)
	}
	return nil
}

func (o *evalOptions) savedFunction(prefix string) pipeline.Function {
	fn := o.fn
	if fn.Image != "" {
		fn.Image = image.WithPrefix(fn.Image, prefix)
	}
	if fn.ConfigPath == "" {
		fn.ConfigMap = maps.Clone(o.config.data)
		maps.Copy(fn.ConfigMap, o.scriptKeys)
	}
	return fn
}

// isSameFunction reports whether saving a should replace the step b. Scripts share an image, so it compares their files.
func isSameFunction(a, b pipeline.Function) bool {
	if !script.Is(a.Image) || (a.ConfigPath == "" && a.ConfigMap[script.SourceFileKey] == "") {
		return a.Image == b.Image && a.Exec == b.Exec
	}
	return script.Is(b.Image) && a.ConfigPath == b.ConfigPath &&
		a.ConfigMap[script.SourceFileKey] == b.ConfigMap[script.SourceFileKey]
}

// nameScriptInConfigFile adds the script's file names to the --fn-config resource, in place.
func (o *evalOptions) nameScriptInConfigFile(resources []*krm.Resource) {
	i := slices.IndexFunc(resources, func(r *krm.Resource) bool { return r.File() == o.fn.ConfigPath })
	if i < 0 || len(o.scriptKeys) == 0 {
		return
	}
	config := resources[i].Node
	for _, key := range slices.Sorted(maps.Keys(o.scriptKeys)) {
		config = script.WithKey(config, key, o.scriptKeys[key])
	}
	resources[i] = resources[i].With(config)
}
