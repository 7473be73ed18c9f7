package pipeline

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// A policy is a package whose pipeline runs over somebody else's resources, its subject. There is one rule: every
// resource of the subject that could be deployed reaches every step, unless the step's own selectors leave it out.
//
// The functions also get the policy's own resources, such as their configs. Those are kept apart
// from the subject, in the package policyDir, and are never part of the result.
type policy struct {
	// steps has the mutators of all the policy's packages, and then all their validators,
	// so that the validators see the final result.
	steps []*Step
	own   []*krm.Resource
}

// policyDir is the package path under which functions see the policy's own resources.
const policyDir = ".fnrunner-policy"

func isInPackage(r *krm.Resource, dir string) bool {
	return r.Package == dir || strings.HasPrefix(r.Package, dir+"/")
}

// RunPolicy runs the pipelines of a policy package over manifests. The result has those
// manifests and what the functions added, and none of the policy's own resources.
func (r Renderer) RunPolicy(ctx context.Context, tree *krm.Tree, manifests []*krm.Resource) (Rendering, error) {
	result := Rendering{Resources: manifests, Packages: len(tree.Packages)}
	p, err := r.loadPolicy(tree)
	if err != nil {
		return result, err
	}
	if err := prepareSteps(ctx, p.steps, r.KeepGoing); err != nil {
		return result, err
	}
	result.Resources, result.Reports, err = r.runPolicy(ctx, p, policySubject{resources: manifests})
	return result, err
}

// loadPolicy checks a policy's steps. It does not change the tree, so many renders can share that.
func (r Renderer) loadPolicy(tree *krm.Tree) (*policy, error) {
	packages, err := loadPackages(tree)
	if err != nil {
		return nil, err
	}
	for _, link := range tree.SkippedLinks {
		_, err := os.Stat(tree.Abs(link))
		if linked, _ := (krm.RootSearch{}).Find(tree.Abs(link)); err != nil || len(linked) > 0 {
			return nil, fmt.Errorf("%s is a link, so the steps of a subpackage there would not run; "+
				"copy the directory, or list the link in .krmignore", tree.Show(link))
		}
	}
	order := packages[""].runOrder()
	if _, err := r.checkSteps(order); err != nil {
		return nil, err
	}
	var mutators, validators []*Step
	sources := &krm.SourceFinder{ChartDir: r.ChartDir}
	for _, p := range order {
		for _, step := range p.steps {
			step.inPolicy = true
			step.home = path.Join(policyDir, p.dir)
			step.exchange = krm.Exchange{InPackage: true}
			step.rank = int64(r.Rank+1)<<32 - 1 // after the root's own steps
			step.sources = sources
		}
		mutators = append(mutators, p.steps[:len(p.mutators)]...)
		validators = append(validators, p.steps[len(p.mutators):]...)
	}
	loaded := &policy{steps: slices.Concat(mutators, validators)}
	for _, resource := range tree.Resources {
		loaded.own = append(loaded.own, inPackage(resource, path.Join(policyDir, resource.Package)))
	}
	return loaded, nil
}

func inPackage(r *krm.Resource, dir string) *krm.Resource {
	moved := *r
	moved.Package = dir
	return &moved
}

// A policySubject is what a policy runs over.
type policySubject struct {
	resources []*krm.Resource
	// hidden are judged by the validators as they stand, and are not part of the result.
	hidden []*krm.Resource
	// mayHoldSecret is set if an earlier function may have put a secret into the resources.
	mayHoldSecret bool
}

// runPolicy returns the subject's resources as the mutators leave them, or as they were before the one that failed.
func (r Renderer) runPolicy(ctx context.Context, p *policy, subject policySubject) ([]*krm.Resource, []Report, error) {
	if err := p.checkSubject(subject); err != nil {
		return subject.resources, nil, err
	}
	all := slices.Concat(subject.resources, p.own)
	var judged []*krm.Resource
	var reports []Report
	var errs []error
	for i, step := range p.steps {
		if i == 0 || step.packageName != p.steps[i-1].packageName {
			r.Display.printf(r.Progress, "Package %q:\n", step.packageName)
		}
		step.mayHaveSecret = subject.mayHoldSecret
		var report Report
		var err error
		if step.validator {
			if judged == nil {
				judged = forValidators(slices.Concat(all, subject.hidden))
			}
			_, report, err = step.Run(ctx, judged, r.Progress)
		} else {
			all, report, err = step.Run(ctx, all, r.Progress)
			subject.mayHoldSecret = step.mayHaveSecret
		}
		reports = append(reports, report)
		errs = append(errs, err)
		if err != nil && (!r.KeepGoing || !step.validator || ctx.Err() != nil) {
			break
		}
		if i == len(p.steps)-1 {
			r.Display.printf(r.Progress, "\n")
		}
	}
	all = slices.DeleteFunc(all, func(r *krm.Resource) bool { return isInPackage(r, policyDir) })
	return addAttribution(all), reports, JoinFailures(errs...)
}

// checkSubject refuses a subject that could pass for the policy's own, or that holds resources which its mutators cannot reach.
func (p *policy) checkSubject(subject policySubject) error {
	for _, r := range slices.Concat(subject.resources, subject.hidden) {
		if isInPackage(r, policyDir) {
			return fmt.Errorf("%s: the package name %s is reserved for the policy's own files; rename it", r.File(), policyDir)
		}
	}
	if len(p.steps) == 0 || p.steps[0].validator {
		return nil
	}
	for _, r := range subject.resources {
		if len(r.InnerResources()) > 0 {
			return fmt.Errorf("%s: %s/%s has resources in its `items`, which would be deployed without passing the "+
				"mutators of %q; make it a v1 List, or give each a document of its own",
				r.File(), r.Text("kind"), r.Text("metadata", "name"), p.steps[0].packageName)
		}
	}
	return nil
}

// forValidators adds the resources inside the subject's named lists, and withholds none of the subject.
func forValidators(all []*krm.Resource) []*krm.Resource {
	var judged []*krm.Resource
	for _, r := range all {
		if isInPackage(r, policyDir) {
			judged = append(judged, r)
			continue
		}
		shown := *r
		shown.Withheld = false
		judged = append(judged, &shown)
		judged = append(judged, shown.InnerResources()...)
	}
	krm.Number(judged)
	return judged
}

// isForAnotherPackage reports whether a resource is the policy's own, but not of the step's package or one below it.
func (s *Step) isForAnotherPackage(r *krm.Resource) bool {
	return s.inPolicy && isInPackage(r, policyDir) && !isInPackage(r, s.home)
}

// hasMisleadingMark reports whether a resource of the subject is marked as local config, which makes functions pass over
// it, although Helm and kubectl would deploy it. Only a Kptfile and an object with no name can never be deployed.
func hasMisleadingMark(r *krm.Resource) bool {
	_, isMarked := r.Annotation(krm.LocalConfigKey)
	if !isMarked || isInPackage(r, policyDir) {
		return false
	}
	isKptfile := r.Text("kind") == krm.Kptfile && strings.HasPrefix(r.Text("apiVersion"), "kpt.dev/")
	return !isKptfile && cmp.Or(r.Text("metadata", "name"), r.Text("metadata", "generateName")) != ""
}

// asSent returns a selected resource as the function gets it. A policy's function does not see a misleading mark.
func (s *Step) asSent(r *krm.Resource) *krm.Resource {
	if !s.inPolicy || !hasMisleadingMark(r) {
		return r
	}
	unmarked := *r
	unmarked.Node = yamlnode.Set(yamlnode.Expand(r.Node), nil, "metadata", "annotations", krm.LocalConfigKey)
	return &unmarked
}

// sortOutput gives each item of a policy's mutator to the subject or to the policy, and restores the marks
// that asSent removed. The function was sent the resources at positions in all.
func (s *Step) sortOutput(output []krm.Item, all []*krm.Resource, positions []int) {
	// A function may copy one of the policy's resources, as a template. Of the items with
	// one id, the original is the first that stayed in its file, or else the first.
	originals := map[int]*krm.Resource{}
	for _, item := range output {
		if item.From < 0 {
			continue
		}
		file := all[positions[item.From]].Path
		if first := originals[item.From]; first == nil || (first.Path != file && item.Path == file) {
			originals[item.From] = item.Resource
		}
	}
	for i, item := range output {
		var source *krm.Resource
		if item.From >= 0 {
			source = all[positions[item.From]]
		}
		switch {
		case source != nil && !isInPackage(source, policyDir):
			output[i].Resource = backInSubject(item.Resource, source)
		case source != nil && originals[item.From] == item.Resource:
			output[i].Resource = inPackage(item.Resource, source.Package)
		case item.IsLocalConfig(): // New local config is kept for the policy's later steps.
			output[i].Resource = inPackage(item.Resource, s.home)
		case source != nil || isInPackage(item.Resource, policyDir):
			output[i].Resource = krm.NewResource(item.Node, "", "")
		}
	}
}

// backInSubject returns a function's version of a resource of the subject, in the subject and with its mark.
func backInSubject(returned, source *krm.Resource) *krm.Resource {
	restored := *returned
	if isInPackage(returned, policyDir) {
		restored.Package = source.Package
	}
	if _, isMarked := returned.Annotation(krm.LocalConfigKey); !isMarked && hasMisleadingMark(source) {
		keys := []string{"metadata", "annotations", krm.LocalConfigKey}
		mark := yamlnode.Expand(yamlnode.Get(source.Node, keys...))
		restored.Node = source.With(yamlnode.Set(yamlnode.Expand(returned.Node), mark, keys...)).Node
	}
	return &restored
}
