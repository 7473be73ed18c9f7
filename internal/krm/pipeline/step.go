package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// A Step is one run of a Function. Its ConfigPath must be a clean slash path, relative to its package.
type Step struct {
	Function
	Runtime Runtime
	Config  *yaml.Node
	Display Display
	FailOn  FailOn
	// AllowEmpty lets a mutator replace all of its input with resources of its own.
	AllowEmpty bool
	// Dir is the package's directory, or "" for a stream.
	Dir string

	// image is the function's resolved image, after Prepare. function is nil until the step's pod has been asked for.
	image     string
	function  evaluator.Evaluator
	validator bool
	builtin   bool
	// mayHaveSecret is set if this step, or one that changed its input, may have had a secret. Its output is then never quoted.
	mayHaveSecret bool
	// Only a render sets the rest. rank orders the calls that wait for a pod, location is the step's entry in
	// its Kptfile, home is the package of its config, and packageName names that in progress lines.
	rank        int64
	location    krm.Location
	exchange    krm.Exchange
	home        string
	packageName string
	// inPolicy is set for a step of a policy. Those steps share one SourceFinder, so the disk is searched only once.
	inPolicy bool
	sources  *krm.SourceFinder
}

// Prepare starts the step's pod. It must be called before Run.
func (s *Step) Prepare(ctx context.Context) error {
	return prepareSteps(ctx, []*Step{s}, false)
}

// prepareSteps starts the pods of steps, in order. It leaves out a step with a condition, whose image need not even
// exist if it is skipped. With keepGoing it ignores errors: the step's Run meets the same error, after the earlier steps.
func prepareSteps(ctx context.Context, steps []*Step, keepGoing bool) error {
	var opens []func() error
	for _, step := range steps {
		if step.builtin {
			step.image = step.Image
			continue
		}
		// An error waits for Run, since an earlier step may still fix the config.
		image, config, err := step.Runtime.Resolve(step.Function, step.Config, step.Dir)
		step.image = image
		if err == nil && step.When == "" {
			step.Runtime.ConnectEarly(ctx, step.Function)
			opens = append(opens, func() error { return step.open(ctx, config) })
		}
	}
	for _, open := range opens {
		if err := open(); err != nil && !keepGoing {
			return err
		}
	}
	return nil
}

// open starts the step's pod, and does not wait for it.
func (s *Step) open(ctx context.Context, config *yaml.Node) error {
	function, image, err := s.Runtime.Open(ctx, s.Function, config)
	if err != nil {
		return err
	}
	s.function = function
	s.image = image
	return nil
}

// Run calls the function once, unless its condition is false, and prints kpt's progress lines. It returns
// all the resources as the step leaves them. After a validator or a failure, those are the ones it was given.
func (s *Step) Run(ctx context.Context, all []*krm.Resource, progress io.Writer) ([]*krm.Resource, Report, error) {
	t := &stepTiming{started: time.Now()}
	exchange := s.exchange
	var positions []int
	for i, r := range all {
		if !r.Withheld && !s.isOwnConfig(r) && !s.isForAnotherPackage(r) && s.selects(r) {
			exchange.Items = append(exchange.Items, s.asSent(r))
			positions = append(positions, i)
		}
	}
	runs := true
	var err error
	if s.When != "" {
		runs, err = evaluateWhen(ctx, s.When, exchange)
	}
	if runs {
		exchange.Config, err = s.getReady(ctx, all)
	}
	report := Report{
		Name:       s.Name,
		Label:      s.Label,
		Image:      s.image,
		Exec:       s.Exec,
		Step:       s.location,
		validator:  s.validator,
		inPolicy:   s.inPolicy,
		isReplaced: s.Replaced != "",
	}
	if err == nil && !runs {
		report.When = s.When
		report.Skipped = true
		s.Display.printf(progress, "[SKIPPED] %s (celCondition not met)\n", report.title())
		return all, report, nil
	}
	scope := ""
	if s.packageName != "" {
		scope = fmt.Sprintf(" on package %q", s.packageName)
	}
	if s.hasSelectors() {
		scope = fmt.Sprintf(" on %d resource(s)%s", len(positions), scope)
	}
	s.Display.printf(progress, "[RUNNING] %s%s\n", report.title(), scope)
	if len(positions) == 0 && s.hasSelectors() && s.mayBeValidator() {
		report.Warning = fmt.Sprintf("the selectors of %s match no resource, so it checks nothing", report.title())
		if s.FailOn == FailOnWarning {
			err = cmp.Or(err, problem.New(problem.FailingResult, report.Warning))
		} else {
			printWarning(progress, report)
		}
	}
	if s.Display.LiveStderr && !s.Display.Quiet {
		t.live = &liveLog{progress: progress}
	}
	var output []krm.Item
	if err == nil {
		output, err = s.call(ctx, exchange, &report, t)
	}
	if err != nil && !errors.Is(err, ErrReported) {
		err = s.Display.Remedies.Add(err)
		report.ExecutionError = err.Error()
	}
	s.locateResults(ctx, report.Results, exchange.Items, output, all)
	s.Display.printVerdict(progress, report, t)
	after := all
	if err == nil && !s.validator {
		if s.inPolicy {
			s.sortOutput(output, all, positions)
		}
		keepOrder := s.hasSelectors() && len(positions) < len(all)
		after = mergeBack(all, positions, output, keepOrder)
	}
	if report.Exchange != nil {
		report.Exchange.Before = all
		report.Exchange.After = after
	}
	return after, report, err
}

// mayBeValidator is false only for a pipeline's mutator. Outside a pipeline, nothing says what a function is for.
func (s *Step) mayBeValidator() bool { return s.validator || !s.exchange.InPackage }

// locateResults gives each result its locations. A function may name a resource as it was sent, or as it returned it.
func (s *Step) locateResults(
	ctx context.Context, results []krm.Result, sent []*krm.Resource, output []krm.Item, all []*krm.Resource,
) {
	if len(results) == 0 {
		return
	}
	candidates := slices.Clone(sent)
	for _, item := range output {
		candidates = append(candidates, item.Resource)
	}
	cmp.Or(s.sources, new(krm.SourceFinder)).Locate(ctx, results, candidates, all)
}

// isOwnConfig reports whether a resource is the one in the step's configPath, which is not sent among the items.
func (s *Step) isOwnConfig(r *krm.Resource) bool {
	return s.ConfigPath != "" && r.Package == s.home && r.Path == s.ConfigPath
}

// getReady returns the function config to send, and opens the function unless Prepare has.
func (s *Step) getReady(ctx context.Context, all []*krm.Resource) (*yaml.Node, error) {
	if err := s.refreshConfig(all); err != nil || s.builtin {
		return nil, err
	}
	_, config, err := s.Runtime.Resolve(s.Function, s.Config, s.Dir)
	if err != nil || s.function != nil {
		return config, err
	}
	s.Runtime.ConnectEarly(ctx, s.Function)
	return config, s.open(ctx, config)
}

// call sends the items to the function, records its outcome in the report, and returns the items of its output.
func (s *Step) call(ctx context.Context, exchange krm.Exchange, report *Report, t *stepTiming) ([]krm.Item, error) {
	if s.builtin {
		return generateContexts(exchange.Items), nil
	}
	input, err := exchange.Send()
	if err != nil {
		return nil, err
	}
	out, err := s.evaluate(ctx, input, t)
	if s.Display.KeepsExchanges {
		report.Exchange = &Exchange{Input: input, Output: out.Stdout}
	}
	report.Stderr = strings.ToValidUTF8(string(out.Stderr), "\ufffd")
	if s.Exec == "" {
		report.Stderr = strings.TrimSuffix(report.Stderr, "\n")
	}
	if err != nil {
		return nil, err
	}
	s.mayHaveSecret = s.mayHaveSecret || mayHaveHadSecret(input, out)
	report.ExitCode = out.ExitCode
	report.hitReadOnlyRoot = out.HitReadOnlyRoot()
	silent := !evaluator.HasData(out.Stdout)
	reply, err := krm.ParseReply(out.Stdout)
	parsed := err == nil
	if parsed {
		report.Results = reply.Results
	}
	if i := slices.IndexFunc(report.Results, s.FailOn.isFailedBy); i >= 0 && report.ExitCode == 0 {
		report.failingSeverity = report.Results[i].Severity
	}
	switch {
	case out.OutOfMemory:
		return nil, evaluator.ErrOutOfMemory
	case report.Failed() && (parsed || silent):
		return nil, ErrReported
	case s.validator && (silent || (parsed && !reply.HasItems())): // a validator's items are not used
		return nil, nil
	case err != nil:
		return nil, s.quoteIfSafe(err, out.Stdout)
	case len(exchange.Items) > 0 && !reply.HasItems() && out.IsSilent():
		return nil, errors.New("the function's output has a null for `items`; to delete every resource it must say `items: []`")
	}
	items, err := exchange.Receive(reply)
	if err != nil || s.validator || s.AllowEmpty {
		return items, s.quoteIfSafe(err, out.Stdout)
	}
	return items, exchange.CheckInputReturned(items)
}

// evaluate makes the call and times it. The Outcome has the function's stderr even if there is an error.
func (s *Step) evaluate(ctx context.Context, input []byte, t *stepTiming) (evaluator.Outcome, error) {
	call := evaluator.Call{Stdin: input, Rank: s.rank}
	call.OnAssigned = func(pod, digest string) {
		t.pod = pod
		t.digest = digest
		t.assigned = time.Now()
	}
	if t.live != nil {
		call.LiveStderr = t.live
	}
	t.sent = time.Now()
	out, err := s.function.Evaluate(ctx, call)
	t.answered = time.Now()
	if e, ok := errors.AsType[*evaluator.Error](err); ok {
		out.Stderr = e.Outcome.Stderr
	}
	return out, err
}
