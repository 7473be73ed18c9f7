package pipeline

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path"
	"path/filepath"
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
	if err := prepareSteps(ctx, r.Runtime, slices.Concat(steps, policy.steps), r.KeepGoing); err != nil {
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
			if err != nil {
				return nil, p.stepError(fn, r.Display.Remedies.Add(err))
			}
			step.validator = i >= len(p.mutators)
			p.steps = append(p.steps, step)
		}
		all = append(all, p.steps...)
	}
	return all, nil
}

// step returns the Step for an entry of a package's pipeline, or for the local command that replaces it.
func (r Renderer) step(p *pkg, fn Function) (*Step, error) {
	step, err := r.configuredStep(p, fn)
	if err != nil {
		return nil, err
	}
	step.Label = labelOf(fn, step.Config)
	if r.Replace != nil {
		if command := r.Replace(step.Function); command != "" {
			step.replaceBy(command)
			return step, nil
		}
	}
	if fn.Exec != "" && !r.AllowExec {
		return nil, problem.Errorf(problem.ExecNotAllowed, "the step runs the local command %q", fn.Exec)
	}
	return step, nil
}

func (s *Step) replaceBy(command string) {
	s.Label = cmp.Or(s.Label, s.Image, s.Exec)
	s.Replaced = cmp.Or(s.Image, s.Exec)
	s.Image = ""
	s.Tag = ""
	s.Exec = command
	s.builtin = false
}

func (r Renderer) configuredStep(p *pkg, fn Function) (*Step, error) {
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
	switch {
	case len(fn.ConfigMap) > 0:
		step.Config = ConfigMap("ConfigMap", fn.ConfigMap)
	case fn.ConfigRef != nil:
		// Resolving now lets a script's pod start early. Ignore the error: an earlier step may still create the config.
		step.Config, _ = fn.ConfigRef.resolve(p.resources, p.dir)
	case fn.ConfigPath != "":
		return step, step.useConfigPath(p)
	}
	return step, nil
}

// useConfigPath sets the step's config to the one resource in the file that its configPath names.
func (s *Step) useConfigPath(p *pkg) error {
	written := s.ConfigPath
	s.ConfigPath = path.Clean(filepath.ToSlash(written))
	configs := inFile(p.resources, p.dir, s.ConfigPath)
	if len(configs) == 0 && slices.Contains([]string{".py", ".js", ".mjs", ".cjs"}, path.Ext(s.ConfigPath)) {
		return fmt.Errorf("configPath must name a KRM resource, and %q is a script; name it in the function config:\n"+
			"  - image: %s\n    configMap:\n      sourceFile: %s", written, scriptImage(s.ConfigPath), written)
	}
	if len(configs) == 0 {
		return fmt.Errorf("functionConfig must exist in the current package: "+
			"%q is missing, holds no resource, or is listed in .krmignore or in a subpackage", written)
	}
	if len(configs) > 1 {
		return fmt.Errorf("functionConfig %q must not contain more than one config, got %d", written, len(configs))
	}
	s.Config = configs[0].Node
	// As in kpt, new resources go into the config's directory, or into its parent if it is called "functions".
	s.exchange.Dir = path.Dir(s.ConfigPath)
	if path.Base(s.exchange.Dir) == "functions" {
		s.exchange.Dir = path.Dir(s.exchange.Dir)
	}
	return nil
}

func scriptImage(file string) string {
	if path.Ext(file) == ".py" {
		return scriptRegistry + "python"
	}
	return scriptRegistry + "node"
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
