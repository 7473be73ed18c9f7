package pipeline

import (
	"context"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// ImageSteps returns the steps of a tree's pipelines that need an image, in the order of a render.
// Each has its config as it is before the render.
func ImageSteps(tree *krm.Tree) ([]*Step, error) {
	packages, err := loadPackages(tree)
	if err != nil {
		return nil, err
	}
	var steps []*Step
	for _, p := range packages[""].postorder() {
		for _, fn := range slices.Concat(p.mutators, p.validators) {
			if !fn.needsImage() {
				continue
			}
			step, err := Renderer{}.step(p, fn)
			if err != nil {
				return nil, p.stepError(fn, err)
			}
			steps = append(steps, step)
		}
	}
	return steps, nil
}

// InKptfile places an error at the step's entry in its Kptfile.
func (s *Step) InKptfile(err error) error { return &krm.FileError{Location: s.location, Err: err} }

func (f Function) isBuiltin() bool {
	return strings.TrimSuffix(f.Image, ":latest") == packageContextImage
}

func (f Function) needsImage() bool { return f.Image != "" && !f.isBuiltin() }

// SetImages returns a tree's resources with each step's image as replace gives it. A step whose
// image changes loses its tag field, which would override it. The Kptfiles must be valid.
func SetImages(tree *krm.Tree, replace func(Function) (string, error)) ([]*krm.Resource, error) {
	resources := slices.Clone(tree.Resources)
	for i, r := range resources {
		if r.Path != krm.Kptfile {
			continue
		}
		file := r.Node
		for _, key := range []string{"mutators", "validators"} {
			steps := items(file, "pipeline", key)
			changed, err := setImages(steps, replace)
			if err != nil {
				return nil, krm.InFile(tree.Show(r.File()), err)
			}
			if changed {
				file = yamlnode.Set(file, yamlnode.Sequence(steps...), "pipeline", key)
			}
		}
		if file != r.Node {
			resources[i] = r.With(file)
		}
	}
	return resources, nil
}

func setImages(steps []*yaml.Node, replace func(Function) (string, error)) (changed bool, err error) {
	for i, step := range steps {
		fn := Function{Image: yamlnode.Text(step, "image"), Tag: yamlnode.Text(step, "tag")}
		if !fn.needsImage() {
			continue
		}
		image, err := replace(fn)
		if err != nil {
			return false, err
		}
		if image == fn.Image {
			continue
		}
		step = yamlnode.Set(yamlnode.Expand(step), yamlnode.String(image), "image")
		steps[i] = yamlnode.Set(step, nil, "tag")
		changed = true
	}
	return changed, nil
}

// Functions returns the steps of a package and its subpackages with their labels, as far as they can be read.
func Functions(ctx context.Context, dir string) []Function {
	tree, err := krm.ReadTree(ctx, dir, krm.ReadOptions{ByPackage: true, SkipNonKRM: true, Warn: func(string) {}})
	if err != nil {
		return nil
	}
	packages, _ := loadPackages(tree) // it returns those before the fault
	var functions []Function
	for _, p := range packages {
		for _, fn := range slices.Concat(p.mutators, p.validators) {
			if step, err := (Renderer{AllowExec: true}).step(p, fn); err == nil {
				fn = step.Function
			}
			functions = append(functions, fn)
		}
	}
	return functions
}
