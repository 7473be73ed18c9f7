package plugin

import (
	"context"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubectl-fnrunner/fnrunner/internal/host"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/workload"
)

// namedTemplate gives only a template that a flag names, so that a Deployment is the same
// with and without a cluster. The webhook adds the cluster's template to its pods.
func (o *createOptions) namedTemplate(s *session) func(context.Context) (*podspec.Template, error) {
	var loaded *podspec.Template
	return func(ctx context.Context) (*podspec.Template, error) {
		if loaded != nil {
			return loaded, nil
		}
		template, err := o.loadNamedTemplate(ctx, s)
		s.console.warn(template.Warnings...)
		if err != nil {
			return nil, err
		}
		loaded = &template
		return loaded, nil
	}
}

func (o *createOptions) loadNamedTemplate(ctx context.Context, s *session) (podspec.Template, error) {
	if load := o.pods.templateFromFile(); load != nil {
		return load()
	}
	if o.pods.template == "" {
		return podspec.Template{Source: podspec.BuiltIn}, nil
	}
	c, err := s.connect()
	if err != nil {
		return podspec.Template{}, err
	}
	return podspec.Load(ctx, c.core, c.namespace, o.pods.template)
}

func (o *createOptions) createDeployments(
	ctx context.Context, s *session, rt *functionRuntime, functions []host.Pods,
) ([]runtime.Object, error) {
	var objects []runtime.Object
	for _, function := range functions {
		deployment, service := function.Spec().Deployment(int32(o.replicas), function.ScriptEnvironment())
		if err := fillTemplate(ctx, rt, &deployment.Spec.Template); err != nil {
			return nil, err
		}
		deployment.Namespace = *s.flags.Namespace
		objects = append(objects, deployment)
		if service != nil {
			service.Namespace = *s.flags.Namespace
			objects = append(objects, service)
		}
	}
	if o.dryRun.mode == onClient {
		return objects, nil
	}
	if err := o.apply(ctx, s, objects); err != nil {
		return nil, err
	}
	return objects, nil
}

// fillTemplate fills in the contract, unless that is left to the webhook.
func fillTemplate(ctx context.Context, rt *functionRuntime, template *corev1.PodTemplateSpec) error {
	if rt.settings.WrapperImage == "" {
		return nil
	}
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	filled, err := pool.Fill(ctx, rt.config.Registry, pod, podspec.Wrapper{Image: rt.settings.WrapperImage})
	if err != nil {
		return err
	}
	template.Spec = filled.Spec
	return nil
}

// apply returns when every Deployment has rolled out.
func (o *createOptions) apply(ctx context.Context, s *session, objects []runtime.Object) error {
	c, err := s.connect()
	if err != nil {
		return err
	}
	client := workload.Client{Core: c.core}
	var rollouts []string
	for _, object := range objects {
		var name workload.Name
		switch object := object.(type) {
		case *appsv1.Deployment:
			name = workload.Name{Kind: workload.Deployment, Name: object.Name}
			rollouts = append(rollouts, object.Name)
		case *corev1.Service:
			name = workload.Name{Kind: workload.Service, Name: object.Name}
		}
		if err := client.Apply(ctx, c.namespace, name, object, o.dryRun.on()); err != nil {
			return err
		}
	}
	if o.dryRun.on() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, o.pods.readyTimeout)
	defer cancel()
	for _, name := range rollouts {
		if err := client.AwaitReady(ctx, c.namespace, name); err != nil {
			return err
		}
	}
	return nil
}
