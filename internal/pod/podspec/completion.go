package podspec

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/merge"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// webhookSource is the layer of the webhook's own defaults.
const webhookSource = "webhook"

// A Completion gives a labelled pod what its author left out, step by step.
type Completion struct {
	// Pod is the result so far, and Operations lead to it.
	Pod        *corev1.Pod
	Operations []templating.Operation

	original *corev1.Pod
	stages   []stage
}

// GetsDefaults reports whether a pod is written by hand: labelled, and neither Porch's nor a pool's.
func GetsDefaults(pod *corev1.Pod) bool {
	return pod.Labels[templating.EvaluatorLabel] == "true" && pod.Labels[HashLabel] == ""
}

// Complete begins with a pod that has a function container.
func Complete(pod *corev1.Pod) *Completion { return &Completion{Pod: pod, original: pod} }

// apply makes a step, unless it would break the contract. A step without a source is not recorded as a layer.
func (c *Completion) apply(source string, ops []templating.Operation) error {
	if len(ops) == 0 {
		return nil
	}
	pod, err := templating.Apply(c.Pod, ops)
	if err != nil {
		return err
	}
	if violations := templating.Check(pod).Violations(); len(violations) > 0 {
		return violations
	}
	c.Pod = pod
	c.Operations = append(c.Operations, ops...)
	if source != "" {
		c.stages = append(c.stages, stage{source: source, pod: pod})
	}
	return nil
}

func (c *Completion) annotate(key, value string) error {
	return c.apply("", annotation(c.Pod, key, value))
}

// RecordOrigins annotates the pod with which step set what. It comes after the steps.
func (c *Completion) RecordOrigins() error {
	origins := traceOrigins(c.original, c.stages)
	if origins == "" || c.original.Annotations[originsAnnotation] != "" {
		return nil
	}
	return c.annotate(originsAnnotation, origins)
}

func (c *Completion) recordCluster(cluster *Template, written, running image.Ref) error {
	if written != running && c.Pod.Annotations[imageAnnotation] == "" {
		if err := c.annotate(imageAnnotation, written.String()); err != nil {
			return err
		}
	}
	return c.annotate(clusterVersionAnnotation, cluster.clusterVersion(written))
}

// ResolveTrial makes the wrapper the function of a dry run that tests admission, so that the
// cluster's policies judge a real image.
func (c *Completion) ResolveTrial(wrapperImage string) error {
	isFilledIn := containerNamed(c.Pod.Spec.InitContainers, templating.CopyContainer).Image != ""
	if c.Pod.Annotations[TrialAnnotation] != "true" || isFilledIn {
		return nil
	}
	return c.apply("", []templating.Operation{add(imagePointer(c.Pod), wrapperImage)})
}

func containerNamed(containers []corev1.Container, name string) corev1.Container {
	if i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == name }); i >= 0 {
		return containers[i]
	}
	return corev1.Container{}
}

// AddReadinessProbe gives the function a probe of the wrapper's health, if it has none.
func (c *Completion) AddReadinessProbe() error {
	fn := templating.Function(c.Pod)
	flags, _ := templating.Argv(c.Pod)
	// The kubelet would expand the variable, and so the port is not known.
	if fn.ReadinessProbe != nil || strings.Contains(strings.Join(flags, " "), "$(") {
		return nil
	}
	defaults := new(corev1.Pod)
	defaults.Spec.Containers = []corev1.Container{{Name: fn.Name, ReadinessProbe: readinessProbe(healthCheck(c.Pod))}}
	return c.apply(webhookSource, underlay(c.Pod, defaults))
}

func healthCheck(pod *corev1.Pod) corev1.ProbeHandler {
	if port, _ := strconv.ParseInt(setting(pod, evaluator.EnvHealthPort), 10, 32); port > 0 {
		return corev1.ProbeHandler{GRPC: &corev1.GRPCAction{Port: int32(port)}}
	}
	return corev1.ProbeHandler{GRPC: &corev1.GRPCAction{Port: int32(Port(pod))}}
}

// Restrict adds the settings that Pod Security's restricted level asks for. A container with
// no uid runs as nobody, unless isNonRoot holds for its image.
func (c *Completion) Restrict(isNonRoot func(image string) bool) error {
	restrictAll := func(containers []corev1.Container) []corev1.Container {
		var defaults []corev1.Container
		for _, container := range containers {
			if container.Name != templating.CopyContainer {
				settings := restricted(c.Pod, container, isNonRoot)
				defaults = append(defaults, corev1.Container{Name: container.Name, SecurityContext: settings})
			}
		}
		return defaults
	}
	defaults := new(corev1.Pod)
	defaults.Spec.InitContainers = restrictAll(c.Pod.Spec.InitContainers)
	defaults.Spec.Containers = restrictAll(c.Pod.Spec.Containers)
	return c.apply(webhookSource+" (Pod Security restricted)", underlay(c.Pod, defaults))
}

func restricted(pod *corev1.Pod, c corev1.Container, isNonRoot func(string) bool) *corev1.SecurityContext {
	settings := &corev1.SecurityContext{
		AllowPrivilegeEscalation: new(false),
		Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		RunAsNonRoot:             new(true),
		SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
	if merge.Security(pod, &c).RunAsUser == nil && !isNonRoot(c.Image) {
		settings.RunAsUser = new(int64(nobody))
		settings.RunAsGroup = new(int64(nobody))
	}
	return settings
}
