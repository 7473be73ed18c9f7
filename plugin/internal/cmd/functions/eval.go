package functions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/steps"
)

type evalOptions struct {
	functions      steps.Flags
	in             inputFlags
	out            outputFlags
	guards         guardFlags
	config         configFlags
	match, exclude selectorFlags
	script         scriptFlags
	fn             pipeline.Function
	// source is a directory, or "-" for stdin.
	source string
	save   bool
	// stepType is --type.
	stepType string
	// scriptKeys are the function config entries that name the script's files, for --save.
	scriptKeys map[string]string
}

func newEval(env *cli.Env) *cobra.Command {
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
		RunE: env.RunE(o),
	}
	flags := cmd.Flags()
	flags.StringVarP(&o.fn.Image, "image", "i", "", "The function's `IMAGE`")
	flags.StringVar(&o.fn.Tag, "tag", "", "A `TAG` or semver range, in place of the image's own")
	flags.StringVar(&o.fn.Exec, "exec", "", "Run a local `COMMAND` as the function")
	flags.StringVar(&o.fn.When, "condition", "", "Run the function only if this CEL `EXPRESSION` holds for the selected resources")
	// Redefine kubectl's --server without its shorthand, because -s means --save here, as in kpt.
	server := pflag.NewFlagSet("", pflag.ContinueOnError)
	server.StringVar(env.Flags.APIServer, "server", "", "The address and port of the Kubernetes API server")
	cli.AddSettings(flags, server)
	flags.BoolVarP(&o.save, "save", "s", false, "After success, add the function to the Kptfile's pipeline")
	flags.StringVarP(&o.stepType, "type", "t", "", "With --save: mutator or validator (`TYPE`)")
	o.config.add(cmd)
	cli.Group(cmd, "A script as the function", func() { o.script.add(cmd) })
	cli.Group(cmd, "Which resources it gets", func() {
		o.match.add(flags, "match", "Select only")
		o.exclude.add(flags, "exclude", "Leave out")
		o.in.add(cmd)
	})
	cli.Group(cmd, "Output", func() {
		o.out.add(cmd)
		o.guards.add(cmd)
	})
	cli.Group(cmd, "How it runs", func() { o.functions.Calls.Add(cmd) })
	o.functions.Pods.Add(cmd)
	cli.CompleteWords(cmd, "type", "mutator", "validator")
	_ = cmd.RegisterFlagCompletionFunc("pod", env.CompletePods)
	return cmd
}

func (o *evalOptions) Complete(cmd *cobra.Command, args []string) error {
	source, argsErr := o.config.parseArgs(cmd, args)
	selectors, matchErr := o.match.selectors()
	exclude, excludeErr := o.exclude.selectors()
	o.source = source
	o.fn.Selectors = selectors
	o.fn.Exclude = exclude
	o.out.complete()
	o.functions.Repeats = o.out.watch
	return errors.Join(argsErr, matchErr, excludeErr, o.script.complete(), o.functions.Complete())
}

func (o *evalOptions) Validate() error {
	calls := o.functions.Calls
	hasPod := calls.Pod != ""
	hasScript := o.script.file != ""
	isNamed := o.fn.Image != "" || o.fn.Exec != "" || o.fn.Tag != ""

	var refuse cli.Refusals
	refuse.If(o.fn.Image == "" && o.fn.Exec == "" && !hasPod && !hasScript,
		"name the function with --image, --script, --exec or --pod")
	refuse.If(hasScript && (isNamed || hasPod),
		"--script names the function, so it cannot be used with --image, --tag, --exec or --pod")
	refuse.If(hasPod && isNamed, "--pod names the function, so it cannot be used with --image, --tag or --exec")
	refuse.If(o.fn.Exec != "" && o.fn.Image == "" && (len(calls.Env) > 0 || calls.ShapesPod()),
		"--env, --mount, --network, --as-current-user and --fresh can only be used with an image")
	refuse.If(o.source == "-" && o.out.watch, "--watch needs a directory")
	refuse.If(o.save && o.script.repository != "",
		"--save needs the script inside the package, so it cannot be used with --script-repo")
	refuse.If(o.save && o.stepType == "", "--save needs --type mutator or --type validator")
	refuse.If(o.stepType != "" && o.stepType != "mutator" && o.stepType != "validator",
		"--type: %q must be mutator or validator", o.stepType)
	refuse.If(o.save && (o.source == "-" || hasPod), "--save needs a directory, and --image, --script or --exec")
	return refuse.Err(o.functions.Validate(), o.out.validate(o.sources()...))
}

func (o *evalOptions) Run(ctx context.Context, env *cli.Env) error {
	if o.fn.Image != "" && o.fn.Exec != "" {
		env.Console.Warn("--exec is ignored, since --image is given")
		o.fn.Exec = ""
	}
	o.fn.Image = cmp.Or(o.script.image, o.fn.Image)
	o.fn.Label = o.script.file
	return o.out.run(ctx, env, &o.functions, o.sources(), o.once)
}

// sources returns the files and directories that the command reads. Some may be "".
func (o *evalOptions) sources() []string {
	return slices.Concat(o.script.localFiles(), steps.FilesOfCommand(o.fn.Exec), []string{o.source, o.config.file})
}

// once reads the resources, runs the function, and writes the result. With --watch, it is called after each change.
func (o *evalOptions) once(ctx context.Context, env *cli.Env, runtime *steps.Runtime) error {
	out, err := o.out.begin(env)
	if err != nil {
		return err
	}
	clock := startStopwatch()
	step, tree, resources, err := o.prepare(ctx, env, runtime)
	if err != nil {
		return out.failToRead(ctx, err, homeOf(o.source, tree))
	}
	clock.lap("reading and connecting")
	result, report, err := step.Run(ctx, resources, env.ErrOut)
	clock.lap("running")
	if err == nil && !o.guards.allowEmpty {
		err = checkSurvived(step, tree, resources, result)
	}
	switch {
	case err != nil:
	case tree == nil && o.out.diff && !o.out.overwrite:
		err = out.diffStream(resources, result)
	case o.save:
		err = o.writeAndSave(ctx, out, tree, result, runtime.Config.Prefix)
	default:
		err = out.write(ctx, tree, result)
	}
	clock.lap("writing")
	if env.Console.IsVerbose() {
		fmt.Fprintln(env.ErrOut, clock)
	}
	out.addReports([]pipeline.Report{report}, err, homeOf(o.source, tree))
	return out.finish(ctx, err, "\n")
}

// checkSurvived fails if the function removed all resources, or the Kptfile. The tree is nil for stdin.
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

// prepare loads the function config and the resources, and builds the step. The tree is nil for stdin.
func (o *evalOptions) prepare(
	ctx context.Context, env *cli.Env, runtime *steps.Runtime,
) (*pipeline.Step, *krm.Tree, []*krm.Resource, error) {
	config, err := o.config.load()
	if err != nil {
		return nil, nil, nil, err
	}
	step := &pipeline.Step{Runtime: runtime, Display: o.out.display.display(env.Console), FailOn: o.guards.failOn}
	step.AllowEmpty = o.guards.allowEmpty
	step.Config, err = o.script.addTo(ctx, env, config)
	if err != nil {
		return nil, nil, nil, err
	}
	if o.fn.When == "" && o.source != "-" {
		runtime.ConnectEarly(ctx, o.fn)
	}
	tree, resources, err := o.read(ctx, env)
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

func (o *evalOptions) read(ctx context.Context, env *cli.Env) (*krm.Tree, []*krm.Resource, error) {
	if o.source == "-" {
		announceStdin(env)
		resources, err := env.ReadResources(ctx)
		return nil, resources, err
	}
	options := o.in.options(env)
	options.ToWrite = o.out.inPlace() || (o.save && !o.out.diff)
	tree, err := krm.ReadTree(ctx, o.source, options)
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
