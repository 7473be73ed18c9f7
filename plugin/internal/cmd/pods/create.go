package pods

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/steps"
)

// maxReplicas is far above any real need, and keeps a typo from flooding the cluster.
const maxReplicas = 100

type createOptions struct {
	functions  steps.Flags
	print      cli.PrintFlags
	replicas   int
	dryRun     cli.DryRunFlag
	packages   []string
	deployment bool
	images     []string
	printer    printers.ResourcePrinter
}

func newCreate(env *cli.Env) *cobra.Command {
	o := new(createOptions)
	cmd := &cobra.Command{
		Use:   "create (IMAGE... | --package DIR)",
		Short: "Start evaluator pods ahead of their first call",
		Long: `It returns when the pods answer. A later command with the same pod flags uses them.
With --deployment they never retire, and a later command needs --use-evaluators.`,
		Example: `  kubectl fnrunner create set-namespace:v0.4.5 starlark:v0.5.5 --replicas 2

  # Print an always-warm pool for a repository's functions, for GitOps
  kubectl fnrunner create --package . --deployment --replicas 2 --dry-run=client -o yaml

  # See the pod as the cluster would store it
  kubectl fnrunner create starlark:v0.5.5 --profile M --dry-run=server -o yaml`,
		RunE: env.RunE(o),
	}
	cmd.Flags().IntVar(&o.replicas, "replicas", 1, "How many pods each image gets")
	cmd.Flags().StringArrayVar(&o.packages, "package", nil, "Take the functions from the pipelines in or below `DIR`")
	cmd.Flags().BoolVar(&o.deployment, "deployment", false, "Make a Deployment of evaluators for each function")
	o.dryRun.Add(cmd, "Create nothing: client shows what would be sent, server what would be stored", cli.OnServer)
	o.print.Add(cmd, "")
	o.functions.Calls.AddIdentity(cmd)
	o.functions.Pods.Add(cmd)
	return cmd
}

func (o *createOptions) Complete(_ *cobra.Command, args []string) error {
	o.images = args
	o.functions.KeepsPods = true
	// The webhook adds the cluster's template to a Deployment's pods.
	o.functions.OnlyNamedTemplate = o.deployment
	printer, err := o.print.Printer()
	o.printer = printer
	return errors.Join(err, o.functions.Complete())
}

func (o *createOptions) Validate() error {
	var refuse cli.Refusals
	refuse.If(len(o.images) == 0 && len(o.packages) == 0, "name the functions' images, or give --package DIR")
	refuse.If(o.replicas < 1 || o.replicas > maxReplicas, "--replicas: %d must be from 1 to %d", o.replicas, maxReplicas)
	return refuse.Err(o.functions.Validate())
}

func (o *createOptions) Run(ctx context.Context, env *cli.Env) error {
	rt, err := o.functions.NewRuntime(env)
	if err != nil {
		return err
	}
	defer rt.Close()
	functions, err := o.plan(ctx, env, rt)
	if err != nil {
		return err
	}
	if len(functions) == 0 {
		fmt.Fprintln(env.ErrOut, "The pipelines have no function that needs a pod.")
	}
	var objects []runtime.Object
	if o.deployment {
		objects, err = o.createDeployments(ctx, env, rt, functions)
	} else {
		objects, err = o.createAll(ctx, rt, functions)
	}
	if o.printer != nil && len(objects) > 0 {
		return errors.Join(err, cli.PrintObjects(o.printer, env.Out, objects, false))
	}
	for _, object := range objects {
		switch object := object.(type) {
		case *corev1.Pod:
			fmt.Fprintf(env.Out, "pod/%s %s\n", object.Name, o.outcome())
		case *appsv1.Deployment:
			fmt.Fprintf(env.Out, "deployment.apps/%s %s\n", object.Name, o.outcome())
		case *corev1.Service:
			fmt.Fprintf(env.Out, "service/%s %s\n", object.Name, o.outcome())
		}
	}
	return err
}

// A function is one whose pods are wanted.
type function struct {
	engine.Target
	engine.Plan
}

// plan checks every template before any pod is created, and returns each function once.
func (o *createOptions) plan(ctx context.Context, env *cli.Env, rt *steps.Runtime) ([]function, error) {
	var all []*pipeline.Step
	for _, name := range o.images {
		all = append(all, &pipeline.Step{Function: pipeline.Function{Image: name}})
	}
	err := steps.EachRoot(ctx, env.Console, o.packages, false, func(_ *krm.Tree, more []*pipeline.Step) error {
		all = append(all, more...)
		return nil
	})
	if err != nil {
		return nil, err
	}
	e, err := rt.Engine()
	if err != nil {
		return nil, err
	}
	var functions []function
	for _, step := range all {
		config, err := rt.CompleteConfig(step.Function, step.Config, step.Dir)
		if err != nil {
			return nil, err
		}
		name, _, err := rt.NameOf(step.Function)
		if err != nil {
			return nil, err
		}
		target, err := e.Target(ctx, name, config)
		if err != nil {
			return nil, err
		}
		plan, err := e.Plan(ctx, target)
		if err != nil {
			return nil, err
		}
		if plan.NeedsNewPod() && !o.deployment {
			env.Console.Warn(fmt.Sprintf("%s has a given command and a tag that may move, so a call makes a pod of its own; "+
				"only --pod and --image-pull-policy IfNotPresent use these", target.Image))
		}
		if !slices.ContainsFunc(functions, func(other function) bool { return other.Spec.Hash == plan.Spec.Hash }) {
			functions = append(functions, function{Target: target, Plan: plan})
		}
	}
	return functions, nil
}

func (o *createOptions) outcome() string {
	switch o.dryRun.Mode {
	case cli.OnClient:
		return "created (dry run)"
	case cli.OnServer:
		return "created (server dry run)"
	default:
		return "ready"
	}
}

// createAll creates the pods of all functions concurrently. It returns those that it created, even with an error.
func (o *createOptions) createAll(
	ctx context.Context, rt *steps.Runtime, functions []function,
) ([]runtime.Object, error) {
	pods := make([][]*corev1.Pod, len(functions))
	errs := make([]error, len(functions))
	var all sync.WaitGroup
	for i, function := range functions {
		all.Go(func() {
			created, err := o.create(ctx, rt, function)
			pods[i] = created
			errs[i] = cli.Explain(err)
		})
	}
	all.Wait()
	var objects []runtime.Object
	for i, function := range functions {
		for _, pod := range pods[i] {
			objects = append(objects, pod)
			if service := function.Spec.Service(pod); service != nil {
				objects = append(objects, service)
			}
		}
	}
	return objects, errors.Join(errs...)
}

func (o *createOptions) create(ctx context.Context, rt *steps.Runtime, function function) ([]*corev1.Pod, error) {
	if !o.dryRun.IsOn() {
		e, err := rt.Engine()
		if err != nil {
			return nil, err
		}
		return e.Warm(ctx, function.Target, o.replicas)
	}
	pool, err := rt.Pool()
	if err != nil {
		return nil, err
	}
	var pods []*corev1.Pod
	for slot := range o.replicas {
		pod, err := pool.Pods.Preview(ctx, function.Spec, slot, o.dryRun.Mode == cli.OnServer)
		if err != nil {
			return pods, err
		}
		pods = append(pods, pod)
	}
	return pods, nil
}
