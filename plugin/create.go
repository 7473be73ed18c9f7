package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubectl-fnrunner/fnrunner/internal/host"
)

// maxReplicas is far past any use, and stops a slip of the finger.
const maxReplicas = 100

type createOptions struct {
	runtimeFlags
	print      printFlags
	replicas   int
	dryRun     dryRunFlag
	packages   []string
	deployment bool
}

func newCreate(s *session) *cobra.Command {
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
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd.Context(), s, args) },
	}
	cmd.Flags().IntVar(&o.replicas, "replicas", 1, "How many pods each image gets")
	cmd.Flags().StringArrayVar(&o.packages, "package", nil, "Take the functions from the pipelines in or below `DIR`")
	cmd.Flags().BoolVar(&o.deployment, "deployment", false, "Make a Deployment of evaluators for each function")
	o.dryRun.add(cmd, "Create nothing: client shows what would be sent, server what would be stored", onServer)
	o.print.add(cmd, "")
	o.calls.addIdentity(cmd)
	o.pods.add(cmd)
	return cmd
}

func (o *createOptions) run(ctx context.Context, s *session, images []string) error {
	if len(images) == 0 && len(o.packages) == 0 {
		return errors.New("name the functions' images, or give --package DIR")
	}
	o.keepsPods = true
	if o.deployment {
		o.template = o.namedTemplate(s)
	}
	rt, err := s.newRuntime(&o.runtimeFlags)
	printer, printErr := o.print.printer()
	errs := []error{err, printErr}
	if o.replicas < 1 || o.replicas > maxReplicas {
		errs = append(errs, fmt.Errorf("--replicas: %d must be from 1 to %d", o.replicas, maxReplicas))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if pullsOnlyAtStart(rt.settings) {
		s.console.warn("with --entrypoint, a call with --image-pull-policy Always makes a pod of its own; " +
			"only --pod uses these")
	}
	functions, err := o.functions(ctx, s, rt, images)
	if err != nil {
		return err
	}
	if len(functions) == 0 {
		fmt.Fprintln(s.ErrOut, "The pipelines have no function that needs a pod.")
	}
	var objects []runtime.Object
	if o.deployment {
		objects, err = o.createDeployments(ctx, s, rt, functions)
	} else {
		objects, err = o.createAll(ctx, rt, functions)
	}
	if printer != nil && len(objects) > 0 {
		return errors.Join(err, printObjects(printer, s.Out, objects, false))
	}
	for _, object := range objects {
		switch object := object.(type) {
		case *corev1.Pod:
			fmt.Fprintf(s.Out, "pod/%s %s\n", object.Name, o.outcome())
		case *appsv1.Deployment:
			fmt.Fprintf(s.Out, "deployment.apps/%s %s\n", object.Name, o.outcome())
		case *corev1.Service:
			fmt.Fprintf(s.Out, "service/%s %s\n", object.Name, o.outcome())
		}
	}
	return err
}

// functions checks every template before any pod is created, and returns each function once.
func (o *createOptions) functions(ctx context.Context, s *session, rt *functionRuntime, images []string) ([]host.Pods, error) {
	var steps []*pipeline.Step
	for _, name := range images {
		steps = append(steps, &pipeline.Step{Function: pipeline.Function{Image: name}})
	}
	err := s.eachRoot(ctx, o.packages, false, func(_ *krm.Tree, more []*pipeline.Step) error {
		steps = append(steps, more...)
		return nil
	})
	if err != nil {
		return nil, err
	}
	var functions []host.Pods
	for _, step := range steps {
		config, err := completeConfig(step.Function, step.Config, step.Dir)
		if err != nil {
			return nil, err
		}
		function, err := rt.engine.Pods(ctx, host.Name{Image: step.Image, Tag: step.Tag}, config)
		if err != nil {
			return nil, err
		}
		isSame := func(other host.Pods) bool { return other.Spec().Hash == function.Spec().Hash }
		if !slices.ContainsFunc(functions, isSame) {
			functions = append(functions, function)
		}
	}
	return functions, nil
}

func (o *createOptions) outcome() string {
	switch o.dryRun.mode {
	case onClient:
		return "created (dry run)"
	case onServer:
		return "created (server dry run)"
	default:
		return "ready"
	}
}

// createAll returns what succeeded along with what did not.
func (o *createOptions) createAll(
	ctx context.Context, rt *functionRuntime, functions []host.Pods,
) ([]runtime.Object, error) {
	pods := make([][]*corev1.Pod, len(functions))
	errs := make([]error, len(functions))
	var all sync.WaitGroup
	for i, function := range functions {
		all.Go(func() {
			created, err := o.create(ctx, rt, function)
			pods[i] = created
			errs[i] = explain(err)
		})
	}
	all.Wait()
	var objects []runtime.Object
	for i, function := range functions {
		for _, pod := range pods[i] {
			objects = append(objects, pod)
			if service := function.Spec().Service(pod); service != nil {
				objects = append(objects, service)
			}
		}
	}
	return objects, errors.Join(errs...)
}

func (o *createOptions) create(ctx context.Context, rt *functionRuntime, function host.Pods) ([]*corev1.Pod, error) {
	if !o.dryRun.on() {
		return function.Warm(ctx, o.replicas)
	}
	pool, err := rt.config.Pool()
	if err != nil {
		return nil, err
	}
	var pods []*corev1.Pod
	for slot := range o.replicas {
		pod, err := pool.Preview(ctx, function.Spec(), slot, o.dryRun.mode == onServer)
		if err != nil {
			return pods, err
		}
		pods = append(pods, pod)
	}
	return pods, nil
}
