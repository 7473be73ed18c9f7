package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/pipeline"
)

type evalOptions struct {
	pods           podFlags
	calls          callFlags
	in             inputFlags
	out            outputFlags
	config         configFlags
	match, exclude selectorFlags
	script         scriptFlags
	fn             pipeline.Function
	save           bool
	kind           string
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
	o.calls.add(cmd)
	o.pods.add(cmd)
	completeWords(cmd, "type", "mutator", "validator")
	_ = cmd.RegisterFlagCompletionFunc("pod", s.completePods)
	return cmd
}

func (o *evalOptions) validate(source string) error {
	var errs []error
	fail := func(failed bool, text string) {
		if failed {
			errs = append(errs, errors.New(text))
		}
	}
	fail(o.fn.Image+o.fn.Exec+o.calls.pod+o.script.file == "", "name the function with --image, --script, --exec or --pod")
	fail(o.script.file != "" && (o.fn.Image+o.fn.Exec+o.fn.Tag+o.calls.pod != "" || o.save), "--script names the function, and so rules out --image, --tag, --exec, --pod and --save")
	fail(source == "-" && o.out.watch, "--watch needs a directory")
	runtime, err := o.script.image()
	o.fn.Image, errs = cmp.Or(runtime, o.fn.Image), append(errs, err)
	fail(o.calls.pod != "" && o.fn.Image+o.fn.Exec+o.fn.Tag != "", "--pod names the function, and so rules out --image, --tag and --exec")
	fail(o.fn.Exec != "" && (len(o.calls.env)+len(o.calls.mounts) > 0 || o.calls.network || o.calls.asCurrentUser || o.calls.fresh),
		"--env, --mount, --network, --as-current-user and --fresh can only be used with an image")
	fail(o.save && o.kind == "", "--save needs --type mutator or --type validator")
	fail(o.kind != "" && o.kind != "mutator" && o.kind != "validator", fmt.Sprintf("--type: %q must be mutator or validator", o.kind))
	fail(o.save && (source == "-" || o.calls.pod != ""), "--save needs a directory, and --image or --exec")
	o.fn.Selectors, err = o.match.selectors()
	errs = append(errs, err)
	o.fn.Exclude, err = o.exclude.selectors()
	return errors.Join(append(errs, err)...)
}

func (o *evalOptions) run(ctx context.Context, s *session, source string) error {
	if o.fn.Image != "" && o.fn.Exec != "" {
		s.console.warn("--exec is ignored, since --image is given")
		o.fn.Exec = ""
	}
	runtime, err := s.newRuntime(&o.pods, &o.calls)
	if err := errors.Join(o.validate(source), err); err != nil {
		return err
	}
	if err := o.out.check(); err != nil {
		return err
	} else if o.out.watch {
		runtime.backoff = 0 // the next edit may be the cure
	}
	return o.out.watchFiles(ctx, s, append(o.script.localFiles(), source, o.config.file), func() error { return o.once(ctx, s, runtime, source) })
}

func (o *evalOptions) once(ctx context.Context, s *session, runtime *functionRuntime, source string) error {
	config, err := o.config.load()
	if err != nil {
		return err
	}
	config, err = o.script.addTo(ctx, s, config)
	if err != nil {
		return err
	}
	if o.fn.Image != "" && o.fn.Tag == "" && o.fn.When == "" && source != "-" {
		runtime.guess(image.WithPrefix(o.fn.Image, runtime.prefix))
	}
	tree, resources, err := o.read(ctx, s, source)
	if err != nil {
		return err
	}
	step := pipeline.Step{Function: o.fn, Runtime: runtime, Config: config}
	if err := step.Prepare(ctx); err != nil {
		return err
	}
	result, report, err := step.Run(ctx, resources, s.ErrOut)
	switch {
	case err != nil:
	case tree == nil && o.out.diff:
		err = o.out.diffStream(s, resources, result)
	case o.save:
		err = o.writeAndSave(ctx, s, tree, result, runtime.prefix)
	default:
		err = o.out.write(ctx, s, tree, result)
	}
	return o.out.writeResults(ctx, s, []pipeline.Report{report}, err, "\n")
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

func (o *evalOptions) writeAndSave(
	ctx context.Context, s *session, tree *krm.Tree, resources []*krm.Resource, prefix string,
) error {
	fn := o.fn
	fn.ConfigMap = o.config.data
	if fn.Image != "" {
		fn.Image = image.WithPrefix(fn.Image, prefix)
	}
	// With -o, the source's Kptfile is all that changes there.
	target := resources
	if o.out.output != "" {
		target = tree.Resources
	}
	target, replaced, err := pipeline.Save(target, fn, o.kind == "validator")
	if errors.Is(err, pipeline.ErrNoKptfile) {
		fmt.Fprintf(s.ErrOut, "function not added: there is no %s\n", tree.Show(krm.Kptfile))
		return o.out.write(ctx, s, tree, resources)
	}
	if err != nil {
		return err
	}
	if o.out.output != "" {
		if err := o.out.write(ctx, s, tree, resources); err != nil {
			return err
		}
	}
	if err := o.out.writeBack(ctx, s, tree, target, true); err != nil || o.out.diff {
		return err
	}
	verb := "Added"
	if replaced {
		verb = "Updated"
	}
	fmt.Fprintf(s.ErrOut, "%s %q as %s in the Kptfile.\n", verb, cmp.Or(fn.Image, fn.Exec), o.kind)
	return nil
}
