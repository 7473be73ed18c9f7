package templates

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// A Checker finds the pods whose template in the cluster has changed since they were built. It reads each template once.
type Checker struct {
	Client *kube.Client

	loadCluster sync.Once
	// cluster is nil if the cluster's template is broken or cannot be read.
	cluster *podspec.Template
	// bySource holds nil for a template that could not be read.
	bySource map[string]*podspec.Template
}

// IsOutdated reports whether a pod would now be built differently. If its template cannot be read, the answer
// is false, and the first pod of that template also gets an error.
func (c *Checker) IsOutdated(ctx context.Context, pod *corev1.Pod) (bool, error) {
	if c.hasOldClusterTemplate(ctx, pod) {
		return true, nil
	}
	// If the pod was built for want of a default template, that template may exist by now.
	recorded := pod.Annotations[podspec.TemplateAnnotation]
	source := recorded
	switch recorded {
	case podspec.BuiltIn:
		source = configMapKind + "/" + pod.Namespace + "/" + DefaultName
	case runnerSource:
		source = podTemplateKind + "/" + pod.Namespace + "/" + basePodTemplate
	}
	current, err := c.load(ctx, source)
	if current == nil {
		return false, err
	}
	name := podspec.WrittenImage(pod)
	version := pod.Annotations[podspec.TemplateVersionAnnotation]
	isCurrent := version == current.Version(name)
	// The plugin may use the runner's PodTemplate too, but never reads the ServiceTemplate that goes with it.
	if isRunners := podspec.Env(pod, evaluator.EnvLoopbackOnly) == "false"; IsPodTemplate(*current) && !isRunners {
		isCurrent = isCurrent || version == podspec.Template{Layers: current.Layers}.Version(name)
	}
	return current.Source != recorded || !isCurrent, nil
}

func (c *Checker) hasOldClusterTemplate(ctx context.Context, pod *corev1.Pod) bool {
	// The error is ignored: doctor reports a cluster template that cannot be used.
	c.loadCluster.Do(func() { c.cluster, _ = LoadCluster(ctx, c.Client) })
	written, err := image.Parse(podspec.WrittenImage(pod))
	if c.cluster == nil || err != nil {
		return false
	}
	recorded := cmp.Or(pod.Annotations[podspec.ClusterVersionAnnotation], podspec.NoClusterTemplate)
	return recorded != c.cluster.ClusterVersion(written)
}

// load returns nil for a source that is not KIND/NAMESPACE/NAME, such as a file.
func (c *Checker) load(ctx context.Context, source string) (*podspec.Template, error) {
	parts := strings.Split(source, "/")
	if template, isKnown := c.bySource[source]; isKnown || len(parts) != 3 {
		return template, nil
	}
	if c.bySource == nil {
		c.bySource = map[string]*podspec.Template{}
	}
	template, err := c.read(ctx, parts[0], parts[1], parts[2])
	if apierrors.IsNotFound(err) {
		template = podspec.Template{Source: podspec.BuiltIn}
	} else if err != nil {
		c.bySource[source] = nil
		return nil, fmt.Errorf("cannot tell whether the pods of %s are outdated: %w", source, err)
	}
	c.bySource[source] = &template
	return &template, nil
}

func (c *Checker) read(ctx context.Context, kind, namespace, name string) (podspec.Template, error) {
	if kind != podTemplateKind {
		return LoadConfigMap(ctx, c.Client, namespace, name)
	}
	if name != basePodTemplate {
		return loadPodTemplate(ctx, c.Client, namespace, name)
	}
	// A caller with fewer permissions than the runner would miss the ServiceTemplate, and find every pod outdated.
	if _, err := getServiceTemplate(ctx, c.Client, namespace); apierrors.IsForbidden(err) {
		return podspec.Template{}, err
	}
	return LoadRunner(ctx, c.Client, namespace, true)
}
