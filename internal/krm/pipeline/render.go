package pipeline

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// A Renderer runs the pipelines of a package and its subpackages.
type Renderer struct {
	Runtime   Runtime
	Progress  io.Writer
	Display   Display
	AllowExec bool
	FailOn    FailOn
	// Policy, if set, is a package whose pipelines run over each tree after the tree's own. See policy.go.
	Policy *krm.Tree
	// ChartDir is the directory of the chart that RunPolicy's manifests come from, if that is known.
	ChartDir string
	// AllowEmpty lets a package's mutators delete all of its resources, or its Kptfile.
	AllowEmpty bool
	// KeepGoing continues after a failure. It runs every validator, and every package that does not depend on a failed mutator.
	KeepGoing bool
	// Replace, if set, returns the local command that runs in a step's place, or "".
	Replace func(Function) string
	// Pure says that images have no side effects, such as network requests, so packages may run side by side.
	Pure bool
	// Rank is the tree's position among the trees that are rendered side by side. Earlier ones get pods first.
	Rank int
	// Pods, if set, counts the ready pods. With more pods, more packages run at once.
	Pods func() int
	// OnPackageDone, if set, is called after each package's steps have run.
	OnPackageDone func()
}

// A Rendering is the result of a render, as far as it got.
type Rendering struct {
	// Resources is the tree's content. After a failure, it is the content before the step that failed.
	Resources []*krm.Resource
	Reports   []Report
	Packages  int
	// SaveOnFailure is set if the root Kptfile asks for Resources to be written even after a failure.
	SaveOnFailure bool
	// Valid is set if the root Kptfile is valid, so that a status can be written to it.
	Valid bool
}

// Render runs a tree's pipelines, and then the Policy. It stops at the first failure, unless KeepGoing is set.
func (r Renderer) Render(ctx context.Context, tree *krm.Tree) (Rendering, error) {
	result := Rendering{Resources: tree.Resources, Packages: len(tree.Packages)}
	packages, err := loadPackages(tree)
	root := packages[""]
	result.Valid = root != nil
	if err != nil {
		return result, err
	}
	var order []*pkg
	if root != nil { // a tree that is all hidden has no package
		order = root.runOrder()
		result.SaveOnFailure = root.isAnnotated("kpt.dev/save-on-render-failure")
	}
	steps, err := r.checkSteps(order)
	if err != nil {
		return result, err
	}
	policy, err := r.policyFor(tree)
	if err != nil {
		return result, err
	}
	if err := prepareSteps(ctx, slices.Concat(steps, policy.steps), r.KeepGoing); err != nil {
		return result, err
	}
	if root != nil {
		result.Reports, err = r.runPackages(ctx, packages, order, result.SaveOnFailure)
		result.Resources = addAttribution(root.gather())
	}
	isMutated := !slices.ContainsFunc(order, func(p *pkg) bool { return !p.isMutated })
	if r.Policy == nil || (err != nil && (!r.KeepGoing || !isMutated || ctx.Err() != nil)) {
		return result, err
	}
	subject := policySubject{resources: result.Resources, hidden: tree.Hidden}
	subject.mayHoldSecret = slices.ContainsFunc(order, func(p *pkg) bool { return p.mayHoldSecret })
	resources, reports, policyErr := r.runPolicy(ctx, policy, subject)
	result.Reports = append(result.Reports, reports...)
	if root == nil {
		return result, policyErr
	}
	root.resources = resources
	if !r.AllowEmpty {
		if emptied := root.checkSurvived(subject.resources); emptied != nil {
			return result, JoinFailures(err, policyErr, r.Display.Remedies.Add(emptied))
		}
	}
	result.Resources = resources
	return result, JoinFailures(err, policyErr)
}

// policyFor returns the steps of the Policy for one tree, or no steps if there is none.
func (r Renderer) policyFor(tree *krm.Tree) (*policy, error) {
	if r.Policy == nil {
		return new(policy), nil
	}
	if !tree.ReadsHidden {
		return nil, fmt.Errorf("%s was read without its hidden files, so the policy cannot judge it", tree.Shown)
	}
	loaded, err := r.loadPolicy(r.Policy)
	if err != nil {
		return nil, err
	}
	if len(loaded.steps) == 0 {
		return nil, fmt.Errorf("the policy %s has no steps, so it would check nothing", r.Policy.Shown)
	}
	// An ignored root package is never written, so only the policy's validators run on it.
	if len(tree.Packages) == 0 {
		loaded.steps = slices.DeleteFunc(loaded.steps, func(step *Step) bool { return !step.validator })
	}
	return loaded, nil
}

// runPackages runs the packages of one tree. With savesOnFailure, none may run after one has failed.
func (r Renderer) runPackages(
	ctx context.Context, packages map[string]*pkg, order []*pkg, savesOnFailure bool,
) ([]Report, error) {
	breadthFirst := packages[""].isBreadthFirst()
	// Run packages concurrently only if their steps have no side effects, since a later one may run before an earlier one fails.
	sideBySide := r.Pure && !savesOnFailure && !slices.ContainsFunc(order, (*pkg).runsExec)
	for i, p := range order {
		for _, step := range p.steps {
			step.rank = int64(r.Rank)<<32 + int64(i)
		}
		if !sideBySide && i > 0 {
			p.previous = order[i-1]
		}
		for _, child := range p.children {
			if breadthFirst {
				child.inputs = append(child.inputs, p)
			} else {
				p.inputs = append(p.inputs, child)
			}
		}
	}
	return r.runAll(ctx, order, func(p *pkg) {
		if breadthFirst {
			p.scatter(packages)
		}
		if r.OnPackageDone != nil {
			r.OnPackageDone()
		}
	})
}

// runAll gives the messages, reports and error that running the packages one by one would.
// It calls afterRun for each package whose steps have run, before the packages that wait for it start.
func (r Renderer) runAll(ctx context.Context, order []*pkg, afterRun func(*pkg)) ([]Report, error) {
	run := func(ctx context.Context, job *Job) *pkg {
		job.SetSize(0) // the whole tree is in memory already
		p := order[job.Index]
		defer close(p.done)
		p.err = cmp.Or(r.awaitEarlier(p), context.Cause(ctx))
		if p.err == nil {
			p.reports, p.err = r.run(ctx, p, job)
			afterRun(p)
		}
		return p
	}
	var reports []Report
	var errs []error
	for p := range RunInOrder(ctx, len(order), r.Pods, r.Progress, run) {
		reports = append(reports, p.reports...)
		if p.err != nil && !r.KeepGoing {
			return reports, p.err
		}
		errs = append(errs, p.err)
	}
	if len(errs) < len(order) {
		errs = append(errs, context.Cause(ctx))
	}
	return reports, JoinFailures(errs...)
}

// awaitEarlier waits for the packages that must run before p. It returns ErrReported if one's failure means that p must not run.
func (r Renderer) awaitEarlier(p *pkg) error {
	if p.previous != nil {
		<-p.previous.done
		if p.previous.err != nil && !r.KeepGoing {
			return ErrReported
		}
	}
	for _, input := range p.inputs {
		<-input.done
		if input.err != nil && (!r.KeepGoing || !input.isMutated) {
			return ErrReported
		}
	}
	return nil
}

// checkSteps gives each package its steps, and returns them all. It starts no pod.
func (r Renderer) checkSteps(order []*pkg) ([]*Step, error) {
	var all []*Step
	for _, p := range order {
		for i, fn := range slices.Concat(p.mutators, p.validators) {
			step, err := r.step(p, fn)
			if err == nil {
				err = r.replaceOrAllow(step)
			}
			if err != nil {
				return nil, step.InKptfile(r.Display.Remedies.Add(err))
			}
			step.validator = i >= len(p.mutators)
			p.steps = append(p.steps, step)
		}
		all = append(all, p.steps...)
	}
	return all, nil
}

// replaceOrAllow makes a step run the local command that replaces it, if there is one.
// Otherwise it refuses a step whose own local command is not allowed.
func (r Renderer) replaceOrAllow(s *Step) error {
	command := ""
	if r.Replace != nil {
		command = r.Replace(s.Function)
	}
	switch {
	case command != "":
		s.Label = cmp.Or(s.Label, s.Image, s.Exec)
		s.Replaced = cmp.Or(s.Image, s.Exec)
		s.Image = ""
		s.Tag = ""
		s.Exec = command
		s.builtin = false
	case s.Exec != "" && !r.AllowExec:
		return problem.Errorf(problem.ExecNotAllowed, "the step runs the local command %q", s.Exec)
	}
	return nil
}

// step returns the Step for an entry of a package's pipeline, even with an error about its function config.
func (r Renderer) step(p *pkg, fn Function) (*Step, error) {
	step := &Step{
		Function:    fn,
		Runtime:     r.Runtime,
		Display:     r.Display,
		FailOn:      r.FailOn,
		AllowEmpty:  r.AllowEmpty,
		Dir:         p.path,
		location:    krm.Location{Path: p.kptfilePath, Line: fn.line},
		builtin:     fn.isBuiltin(),
		exchange:    krm.Exchange{InPackage: true, Package: p.dir},
		home:        p.dir,
		packageName: p.shown,
	}
	var err error
	switch {
	case len(fn.ConfigMap) > 0:
		step.Config = ConfigMap("ConfigMap", fn.ConfigMap)
	case fn.ConfigRef != nil:
		// Resolving now lets a script's pod start early. Ignore the error: an earlier step may still create the config.
		step.Config, _ = fn.ConfigRef.resolve(p.resources, p.dir)
	case fn.ConfigPath != "":
		err = step.useConfigPath(p)
	}
	step.Label = labelOf(fn, step.Config)
	return step, err
}

func (p *pkg) runsExec() bool {
	return slices.ContainsFunc(p.steps, func(s *Step) bool { return s.Exec != "" })
}

// run runs one package's mutators and then its validators, on its own resources and those of its subpackages.
func (r Renderer) run(ctx context.Context, p *pkg, progress io.Writer) ([]Report, error) {
	r.Display.printf(progress, "Package %q:\n", p.shown)
	before := p.gather()
	var reports []Report
	p.mayHoldSecret = slices.ContainsFunc(p.inputs, func(input *pkg) bool { return input.mayHoldSecret })
	for _, step := range p.steps[:len(p.mutators)] {
		step.mayHaveSecret = p.mayHoldSecret
		resources, report, err := step.Run(ctx, p.resources, progress)
		reports = append(reports, report)
		if err != nil {
			return reports, err
		}
		p.resources = resources
		p.mayHoldSecret = step.mayHaveSecret
	}
	if len(p.mutators) > 0 && !r.AllowEmpty {
		if err := p.checkSurvived(before); err != nil {
			p.resources = before
			return reports, r.Display.Remedies.Add(err)
		}
	}
	p.isMutated = true

	var errs []error
	for _, step := range p.steps[len(p.mutators):] {
		step.mayHaveSecret = p.mayHoldSecret
		_, report, err := step.Run(ctx, p.resources, progress)
		reports = append(reports, report)
		errs = append(errs, err)
		if err != nil && (!r.KeepGoing || ctx.Err() != nil) {
			return reports, JoinFailures(errs...)
		}
	}
	if len(p.steps) > 0 {
		r.Display.printf(progress, "\n")
	}
	return reports, JoinFailures(errs...)
}

// checkSurvived fails if the mutators have emptied the package or removed its Kptfile. It runs only
// after the last mutator, because a generator may refill a package that an earlier step emptied.
func (p *pkg) checkSurvived(before []*krm.Resource) error {
	what := fmt.Sprintf("package %q", p.shown)
	if err := CheckNotEmptied(what, before, p.resources, p.steps...); err != nil {
		return err
	}
	return CheckKptfileStays(what, p.dir, before, p.resources)
}

// Summary returns the last line that kpt prints for a render.
func (r Rendering) Summary(err error) string {
	passed := 0
	for _, report := range r.Reports {
		if !report.Failed() && !report.Skipped {
			passed++
		}
	}
	switch {
	case err == nil:
		return fmt.Sprintf("Successfully executed %d function(s) in %d package(s).", passed, r.Packages)
	case passed > 0:
		return fmt.Sprintf("Partially executed %d function(s) in %d package(s).", passed, r.Packages)
	}
	return fmt.Sprintf("Failed to execute any functions in %d package(s).", r.Packages)
}
