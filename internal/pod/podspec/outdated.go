package podspec

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// A TemplateChecker tells which pods were made from a template in the cluster that has changed since.
type TemplateChecker struct {
	Client *kube.Client
	// cluster is nil if the cluster's template is broken or out of reach.
	cluster     *Template
	loadCluster sync.Once
	// current holds the template of each source, or nil for one that could not be read.
	current map[string]*Template
}

// IsOutdated returns an error only for the first pod whose template cannot be read.
func (c *TemplateChecker) IsOutdated(ctx context.Context, pod *corev1.Pod) (bool, error) {
	if c.hasOldClusterTemplate(ctx, pod) {
		return true, nil
	}
	recorded := pod.Annotations[TemplateAnnotation]
	source := recorded
	if source == BuiltIn { // for want of the default one, which may exist by now
		source = configMapKind + "/" + pod.Namespace + "/" + DefaultTemplate
	}
	if source == runnerSource {
		source = podTemplateKind + "/" + pod.Namespace + "/" + basePodTemplate
	}
	current, err := c.load(ctx, source)
	if current == nil {
		return false, err
	}
	// The plugin's pods may come from the runner's PodTemplate too, but not from its ServiceTemplate.
	withoutService := Template{layers: current.layers}
	isRunners := setting(pod, evaluator.EnvLoopbackOnly) == "false"
	name := WrittenImage(pod)
	version := pod.Annotations[TemplateVersionAnnotation]
	ignoresService := current.IsPodTemplate() && !isRunners
	isCurrent := version == current.Version(name) || (ignoresService && version == withoutService.Version(name))
	return current.Source != recorded || !isCurrent, nil
}

func (c *TemplateChecker) hasOldClusterTemplate(ctx context.Context, pod *corev1.Pod) bool {
	c.loadCluster.Do(func() { c.cluster, _ = LoadCluster(ctx, c.Client) }) // doctor says why not
	written, err := image.Parse(WrittenImage(pod))
	if c.cluster == nil || err != nil {
		return false
	}
	return cmp.Or(pod.Annotations[clusterVersionAnnotation], noClusterTemplate) != c.cluster.clusterVersion(written)
}

func (c *TemplateChecker) load(ctx context.Context, source string) (*Template, error) {
	parts := strings.Split(source, "/")
	if template, known := c.current[source]; known || len(parts) != 3 { // a file is not at hand
		return template, nil
	}
	if c.current == nil {
		c.current = map[string]*Template{}
	}
	load := LoadConfigMap
	if parts[0] == podTemplateKind {
		load = LoadPodTemplate
	}
	if parts[0] == podTemplateKind && parts[2] == basePodTemplate {
		load = loadAsRunner
	}
	template, err := load(ctx, c.Client, parts[1], parts[2])
	if apierrors.IsNotFound(err) {
		template = Template{Source: BuiltIn}
	} else if err != nil {
		c.current[source] = nil
		return nil, fmt.Errorf("cannot tell whether the pods of %s are outdated: %w", source, err)
	}
	c.current[source] = &template
	return &template, nil
}

// loadAsRunner fails for a caller with fewer rights than the runner, who would take every pod for outdated.
func loadAsRunner(ctx context.Context, client *kube.Client, namespace, _ string) (Template, error) {
	if _, err := readServiceTemplate(ctx, client, namespace); apierrors.IsForbidden(err) {
		return Template{}, err
	}
	return LoadRunnerTemplate(ctx, client, namespace, true)
}
