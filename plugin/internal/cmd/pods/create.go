package pods

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/workload"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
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
		Long: `Return when the pods answer. Later commands with the same pod flags use them.
With --deployment the pods have no idle timeout, and later commands need --use-evaluators.`,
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
	outcomes := map[cli.DryRunMode]string{cli.OnClient: "created (dry run)", cli.OnServer: "created (server dry run)"}
	names := &printers.NamePrinter{Operation: cmp.Or(outcomes[o.dryRun.Mode], "ready")}
	for _, object := range objects {
		err = errors.Join(err, cli.PrintObjects(names, env.Out, []runtime.Object{object}, false))
	}
	return err
}

// A plannedFunction is a function whose pods are wanted.
type plannedFunction struct {
	engine.Target
	engine.Plan
}

// plan checks every template before any pod is created, and returns each function once.
func (o *createOptions) plan(ctx context.Context, env *cli.Env, rt *steps.Runtime) ([]plannedFunction, error) {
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
	var functions []plannedFunction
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
		if !slices.ContainsFunc(functions, func(other plannedFunction) bool { return other.Spec.Hash == plan.Spec.Hash }) {
			functions = append(functions, plannedFunction{Target: target, Plan: plan})
		}
	}
	return functions, nil
}

// createAll creates the pods of all functions concurrently. It returns those that it created, even with an error.
func (o *createOptions) createAll(ctx context.Context, rt *steps.Runtime, functions []plannedFunction) ([]runtime.Object, error) {
	objects := make([][]runtime.Object, len(functions))
	errs := make([]error, len(functions))
	var all sync.WaitGroup
	for i, function := range functions {
		all.Go(func() {
			pods, err := o.create(ctx, rt, function)
			errs[i] = cli.Explain(err)
			for _, pod := range pods {
				objects[i] = append(objects[i], pod)
				if service := function.Spec.Service(pod); service != nil {
					objects[i] = append(objects[i], service)
				}
			}
		})
	}
	all.Wait()
	return slices.Concat(objects...), errors.Join(errs...)
}

func (o *createOptions) create(ctx context.Context, rt *steps.Runtime, function plannedFunction) ([]*corev1.Pod, error) {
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

func (o *createOptions) createDeployments(
	ctx context.Context, env *cli.Env, rt *steps.Runtime, functions []plannedFunction,
) ([]runtime.Object, error) {
	var objects []runtime.Object
	for _, function := range functions {
		deployment, service := function.Spec.Deployment(int32(o.replicas), function.Script.ID())
		if err := fillTemplate(ctx, rt, &deployment.Spec.Template); err != nil {
			return nil, err
		}
		deployment.Namespace = *env.Flags.Namespace
		objects = append(objects, deployment)
		if service != nil {
			service.Namespace = *env.Flags.Namespace
			objects = append(objects, service)
		}
	}
	if o.dryRun.Mode == cli.OnClient {
		return objects, nil
	}
	pods, err := rt.Pool()
	if err != nil {
		return nil, err
	}
	// Nobody uploads a wrapper to a Deployment's pods.
	if len(functions) > 0 && rt.Config.Settings.WrapperImage == "" && !pods.Pods.HasWebhook(ctx, functions[0].Spec) {
		return nil, problem.New(problem.WebhookMissing, "a Deployment's pods need the fnrunner webhook, and none is registered")
	}
	if err := o.apply(ctx, env, objects); err != nil {
		return nil, err
	}
	return objects, nil
}

// fillTemplate admits a Deployment's pod template in this process, unless that is left to the webhook.
func fillTemplate(ctx context.Context, rt *steps.Runtime, template *corev1.PodTemplateSpec) error {
	if rt.Config.Settings.WrapperImage == "" {
		return nil
	}
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	wrapper := admission.Wrapper{Image: rt.Config.Settings.WrapperImage}
	filled, err := admission.AdmitLocally(ctx, pod, wrapper, admission.Registries{Resolver: rt.Registry})
	if err != nil {
		return err
	}
	template.ObjectMeta = filled.ObjectMeta
	template.Spec = filled.Spec
	return nil
}

// apply applies the objects server-side, and waits until every Deployment has rolled out.
func (o *createOptions) apply(ctx context.Context, env *cli.Env, objects []runtime.Object) error {
	c, err := env.Connect()
	if err != nil {
		return err
	}
	options := metav1.PatchOptions{FieldManager: "fnrunner", Force: new(true)}
	if o.dryRun.IsOn() {
		options.DryRun = []string{metav1.DryRunAll}
	}
	var rollouts []string
	for _, object := range objects {
		body, err := json.Marshal(object)
		if err != nil {
			return err
		}
		switch object := object.(type) {
		case *appsv1.Deployment:
			_, err = c.Client.Apps.Deployments(c.Namespace).Patch(ctx, object.Name, types.ApplyPatchType, body, options)
			rollouts = append(rollouts, object.Name)
		case *corev1.Service:
			_, err = c.Client.Services(c.Namespace).Patch(ctx, object.Name, types.ApplyPatchType, body, options)
		}
		if err != nil {
			return kube.Explain(err)
		}
	}
	if o.dryRun.IsOn() {
		return nil
	}

	ctx, cancel := context.WithTimeout(ctx, o.functions.Pods.ReadyTimeout)
	defer cancel()
	for _, name := range rollouts {
		err := workload.Client{Client: c.Client}.AwaitRollout(ctx, c.Namespace, name)
		if errors.Is(err, workload.ErrNotRolledOut) {
			return cli.FlagError("pod-ready-timeout", err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
