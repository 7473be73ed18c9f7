package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
)

type evalOptions struct {
	runtimeFlags
	in             inputFlags
	out            outputFlags
	guards         guardFlags
	config         configFlags
	match, exclude selectorFlags
	script         scriptFlags
	fn             pipeline.Function
	save           bool
	kind           string
	// scriptKeys name a saved script's files in its function config.
	scriptKeys map[string]string
}

func newEval(s *session) *cobra.Command {
	o := new(evalOptions)
	cmd := &cobra.Command{
		Use:   "eval [DIR|-] (--image IMAGE | --script FILE | --exec COMMAND | --pod NAME) [-- KEY=VALUE...]",
		Short: "Run one function on a package",
		Long: `The function gets the resources of a directory, and its changes are written back.
With "-", read the resources from stdin and write a ResourceList to stdout.
The words after "--" become the function's config, a ConfigMap.`,
		Example: `  # Set the namespace of every resource in ./shop
  kubectl fnrunner eval shop --image set-namespace:v0.4.5 -- namespace=prod

  # Print the result for the Deployments, and change no file
  kubectl fnrunner eval shop -i starlark:v0.5.5 --fn-config fn.yaml --match-kind Deployment -o unwrap

  # See a script's effect each time that it is saved
  kubectl fnrunner eval shop --script fn.py --watch`,
		RunE: func(cmd *cobra.Command, args []string) error {
			source, err := o.config.parseArgs(cmd, args)
			if err != nil {
				return err
			}
			return o.run(cmd.Context(), s, source)
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&o.fn.Image, "image", "i", "", "The function's `IMAGE`")
	flags.StringVar(&o.fn.Tag, "tag", "", "A `TAG` or semver range, in place of the image's own")
	flags.StringVar(&o.fn.Exec, "exec", "", "Run a local `COMMAND` as the function")
	flags.StringVar(&o.fn.When, "condition", "", "Run the function only if this CEL `EXPRESSION` holds for the selected resources")
	// -s is kpt's --save here, so kubectl's --server gives its letter up.
	server := pflag.NewFlagSet("", pflag.ContinueOnError)
	server.StringVar(s.flags.APIServer, "server", "", "The address and port of the Kubernetes API server")
	addSettings(flags, server)
	flags.BoolVarP(&o.save, "save", "s", false, "After success, add the function to the Kptfile's pipeline")
	flags.StringVarP(&o.kind, "type", "t", "", "With --save: mutator or validator (`TYPE`)")
	o.script.add(cmd)
	o.config.add(cmd)
	o.match.add(flags, "match", "Select only")
	o.exclude.add(flags, "exclude", "Leave out")
	o.in.add(cmd)
	o.out.add(cmd)
	o.guards.add(cmd)
	o.calls.add(cmd)
	o.pods.add(cmd)
	completeWords(cmd, "type", "mutator", "validator")
	_ = cmd.RegisterFlagCompletionFunc("pod", s.completePods)
	return cmd
}

// complete reports every bad flag, and fills in the function from the others.
func (o *evalOptions) complete(source string) error {
	var errs []error
	refuse := func(isWrong bool, text string) {
		if isWrong {
			errs = append(errs, errors.New(text))
		}
	}
	hasPod := o.calls.pod != ""
	hasScript := o.script.file != ""
	refuse(o.fn.Image == "" && o.fn.Exec == "" && !hasPod && !hasScript,
		"name the function with --image, --script, --exec or --pod")
	isNamed := o.fn.Image != "" || o.fn.Exec != "" || o.fn.Tag != ""
	refuse(hasScript && (isNamed || hasPod),
		"--script names the function, so it cannot be used with --image, --tag, --exec or --pod")
	refuse(o.save && o.script.repository != "",
		"--save needs the script inside the package, so it cannot be used with --script-repo")
	refuse(hasPod && isNamed, "--pod names the function, so it cannot be used with --image, --tag or --exec")
	refuse(source == "-" && o.out.watch, "--watch needs a directory")
	needsImage := len(o.calls.env) > 0 || len(o.calls.mounts) > 0 || o.calls.network || o.calls.asCurrentUser || o.calls.fresh
	refuse(o.fn.Exec != "" && needsImage,
		"--env, --mount, --network, --as-current-user and --fresh can only be used with an image")
	refuse(o.save && o.kind == "", "--save needs --type mutator or --type validator")
	refuse(o.kind != "" && o.kind != "mutator" && o.kind != "validator",
		fmt.Sprintf("--type: %q must be mutator or validator", o.kind))
	refuse(o.save && (source == "-" || hasPod), "--save needs a directory, and --image, --script or --exec")

	scriptImage, scriptErr := o.script.image()
	selectors, matchErr := o.match.selectors()
	exclude, excludeErr := o.exclude.selectors()
	o.fn.Image = cmp.Or(scriptImage, o.fn.Image)
	o.fn.Selectors = selectors
	o.fn.Exclude = exclude
	errs = append(errs, scriptErr, matchErr, excludeErr)
	return errors.Join(errs...)
}

func (o *evalOptions) run(ctx context.Context, s *session, source string) error {
	if o.fn.Image != "" && o.fn.Exec != "" {
		s.console.warn("--exec is ignored, since --image is given")
		o.fn.Exec = ""
	}
	o.repeats = o.out.watch
	s.console.quiet = o.out.display.quiet
	runtime, err := s.newRuntime(&o.runtimeFlags)
	if err := errors.Join(o.complete(source), err); err != nil {
		return err
	}
	if err := o.out.check(); err != nil {
		return err
	}
	once := func(runtime *functionRuntime) error { return o.once(ctx, s, runtime, source) }
	if !o.out.watch {
		return once(runtime)
	}
	w := watcher{session: s, flags: &o.runtimeFlags, outputs: o.out.reportFiles()}
	w.watch(ctx, append(o.script.localFiles(), source, o.config.file), once)
	return nil
}

func (o *evalOptions) once(ctx context.Context, s *session, runtime *functionRuntime, source string) error {
	out := &outcome{outputFlags: &o.out, session: s}
	clock := startStopwatch()
	step, tree, resources, err := o.prepare(ctx, s, runtime, source)
	if err != nil {
		out.addReports(nil, err, homeOf(source, tree))
		return pipeline.JoinFailures(err, out.writeSARIF(ctx))
	}
	clock.lap("reading and connecting")
	result, report, err := step.Run(ctx, resources, s.ErrOut)
	clock.lap("running")
	if err == nil && !o.guards.allowEmpty {
		err = checkSurvived(step, tree, resources, result)
	}
	switch {
	case err != nil:
	case tree == nil && o.out.diff:
		err = out.diffStream(resources, result)
	case o.save:
		err = o.writeAndSave(ctx, out, tree, result, runtime.config.Prefix)
	default:
		err = out.write(ctx, tree, result)
	}
	clock.lap("writing")
	if o.out.display.verbose {
		fmt.Fprintln(s.ErrOut, clock)
	}
	out.addReports([]pipeline.Report{report}, err, homeOf(source, tree))
	return out.finish(ctx, err, "\n")
}

// checkSurvived refuses an empty result. The tree is nil for stdin.
func checkSurvived(step *pipeline.Step, tree *krm.Tree, before, after []*krm.Resource) error {
	if tree == nil {
		return pipeline.CheckNotEmptied("the stream", before, after)
	}
	what := fmt.Sprintf("package %q", tree.Shown)
	if err := pipeline.CheckNotEmptied(what, before, after, step); err != nil {
		return err
	}
	return pipeline.CheckKptfileStays(what, "", before, after)
}

// prepare returns a nil tree for stdin.
func (o *evalOptions) prepare(
	ctx context.Context, s *session, runtime *functionRuntime, source string,
) (*pipeline.Step, *krm.Tree, []*krm.Resource, error) {
	config, err := o.config.load()
	if err != nil {
		return nil, nil, nil, err
	}
	step := &pipeline.Step{Runtime: runtime, Display: o.out.display.display(s.console), FailOn: o.guards.failOn}
	step.Config, err = o.script.addTo(ctx, s, config)
	if err != nil {
		return nil, nil, nil, err
	}
	if o.fn.When == "" && source != "-" {
		runtime.ConnectEarly(o.fn)
	}
	tree, resources, err := o.read(ctx, s, source)
	if err != nil {
		return nil, nil, nil, err
	}
	if tree != nil {
		step.Dir = tree.Path
	}
	if o.save && o.script.file != "" {
		if o.scriptKeys, err = o.script.configKeys(tree, config); err != nil {
			return nil, nil, nil, err
		}
	}
	step.Function = o.fn
	return step, tree, resources, step.Prepare(ctx)
}

func (o *evalOptions) read(ctx context.Context, s *session, source string) (*krm.Tree, []*krm.Resource, error) {
	if source == "-" {
		resources, err := s.readResources(ctx)
		return nil, resources, err
	}
	options := o.in.options(s)
	options.ToWrite = o.out.inPlace() || (o.save && !o.out.diff)
	tree, err := krm.ReadTree(ctx, source, options)
	if err != nil {
		return nil, nil, err
	}
	if o.config.file == "" {
		return tree, tree.Resources, nil
	}
	o.fn.ConfigPath = tree.Rel(o.config.file)
	if o.fn.ConfigPath == "" && o.save {
		return nil, nil, fmt.Errorf("--save needs the function config inside the package, and %s is not", o.config.file)
	}
	return tree, tree.Resources, nil
}
