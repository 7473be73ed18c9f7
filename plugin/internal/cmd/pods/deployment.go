package pods

import (
	"context"
	"encoding/json"
	"errors"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/workload"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/steps"
)

func (o *createOptions) createDeployments(
	ctx context.Context, env *cli.Env, rt *steps.Runtime, functions []function,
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
	if err := checkWebhook(ctx, rt, functions); err != nil {
		return nil, err
	}
	if err := o.apply(ctx, env, objects); err != nil {
		return nil, err
	}
	return objects, nil
}

// checkWebhook fails if a Deployment's pods would get no wrapper: they need the webhook, since nobody uploads one to them.
func checkWebhook(ctx context.Context, rt *steps.Runtime, functions []function) error {
	pods, err := rt.Pool()
	if err != nil || len(functions) == 0 || rt.Config.Settings.WrapperImage != "" || pods.Pods.HasWebhook(ctx, functions[0].Spec) {
		return err
	}
	return problem.New(problem.WebhookMissing, "a Deployment's pods need the fnrunner webhook, and none is registered")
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
