package pipeline

import (
	"cmp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// AllSteps returns the steps of a tree's pipelines, subpackages first. Each step has its function config as it is before
// any function has run. With an error, it still returns the steps that it could read.
func AllSteps(tree *krm.Tree) ([]*Step, error) {
	packages, err := loadPackages(tree)
	if packages[""] == nil {
		return nil, err
	}
	var steps []*Step
	for _, p := range packages[""].postorder() {
		for _, fn := range slices.Concat(p.mutators, p.validators) {
			step, configErr := Renderer{}.step(p, fn)
			if configErr != nil && fn.needsImage() {
				err = cmp.Or(err, step.InKptfile(configErr))
			}
			steps = append(steps, step)
		}
	}
	return steps, err
}

// ImageSteps returns those of AllSteps that need an image.
func ImageSteps(tree *krm.Tree) ([]*Step, error) {
	steps, err := AllSteps(tree)
	return slices.DeleteFunc(steps, func(step *Step) bool { return !step.needsImage() }), err
}

// InKptfile adds the location of the step's entry in its Kptfile to an error.
func (s *Step) InKptfile(err error) error { return &krm.FileError{Location: s.location, Err: err} }

func (f Function) isBuiltin() bool {
	return strings.TrimSuffix(f.Image, ":latest") == packageContextImage
}

func (f Function) needsImage() bool { return f.Image != "" && !f.isBuiltin() }

// SetImages returns a tree's resources, with each step's image set to what replace returns. If that changes the image,
// it removes the step's tag field, which would override the new image. The Kptfiles must be valid.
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
		if file == r.Node {
			continue
		}
		edited, err := editKptfile(r, file)
		if err != nil {
			return nil, krm.InFile(tree.Show(r.File()), err)
		}
		resources[i] = edited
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
		next := yamlnode.Set(yamlnode.Expand(step), yamlnode.String(image), "image")
		steps[i] = keepComments(step, yamlnode.Set(next, nil, "tag"))
		changed = true
	}
	return changed, nil
}
