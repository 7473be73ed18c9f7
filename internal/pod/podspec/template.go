package podspec

import (
	"crypto/sha256"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

const (
	// BuiltIn is the Source of the empty template that is used where there is no other.
	BuiltIn = "built-in"
	// NoClusterTemplate is the ClusterVersion where the cluster has no template.
	NoClusterTemplate = "none"
)

// A Template is an operator's settings for function pods. The zero value sets nothing. Package templates reads them.
type Template struct {
	// Source is BuiltIn, "file", or KIND/NAMESPACE/NAME.
	Source string
	// Warnings are about the template's text.
	Warnings []string
	// Layers holds the pod template, and then the overlays.
	Layers  []templating.Layer
	Service templating.Layer
	// OwnRewrites and OwnMaxPods leave out the cluster's template, unlike the methods Rewrites and MaxPods.
	OwnRewrites image.Rewrites
	OwnMaxPods  int
	// BrokenCluster is set if the cluster's template is broken, and so was left to the webhook.
	BrokenCluster error

	// cluster is the template under this one. It is nil unless it was read, or is known not to exist.
	cluster *Template
}

// Over returns the template with the cluster's under it. If cluster is nil, the webhook adds that one later.
func (t Template) Over(cluster *Template) Template {
	t.cluster = cluster
	return t
}

// Cluster returns the template under this one, or nil.
func (t Template) Cluster() *Template { return t.cluster }

// Rewrites returns the image rewrite rules of the cluster's template, followed by this one's.
func (t Template) Rewrites() image.Rewrites {
	if t.cluster == nil {
		return t.OwnRewrites
	}
	return slices.Concat(t.cluster.OwnRewrites, t.OwnRewrites)
}

// MaxPods returns how many pods a function may grow to, or 0 if neither this template nor the cluster's says.
func (t Template) MaxPods() int {
	if t.OwnMaxPods > 0 || t.cluster == nil {
		return t.OwnMaxPods
	}
	return t.cluster.OwnMaxPods
}

// Version is a hash of what the template says about one image.
func (t Template) Version(image string) string {
	return templating.Version(append(templating.For(image, t.Layers), t.Service))
}

// ClusterVersion is Version for the cluster's template. It also covers the name to which the image is rewritten.
func (t Template) ClusterVersion(written image.Ref) string {
	if t.Source == "" {
		return NoClusterTemplate
	}
	running, _ := t.OwnRewrites.Apply(written) // If this fails, so does building the pod.
	versions := fmt.Sprint(t.Version(written.String()), t.Version(running.String()), running)
	return fmt.Sprintf("%.6x", sha256.Sum256([]byte(versions)))
}

// Defaults returns a pod that has only what the template sets for an image, so that it can be laid under another pod.
func (t Template) Defaults(written, running image.Ref) (*corev1.Pod, error) {
	base := new(corev1.Pod)
	base.Spec.Containers = []corev1.Container{{Name: templating.FunctionContainer, Image: running.String()}}
	defaults, _, err := templating.Merge(base, layersFor(written, running, t.Layers))
	if err != nil {
		return nil, err
	}
	delete(defaults.Labels, templating.PorchLabel)
	makeSidecarsNative(defaults)
	return defaults, nil
}

// layersFor returns the layers that apply to an image, either as it was written or as it runs after the rewrite rules.
func layersFor(written, running image.Ref, layers []templating.Layer) []templating.Layer {
	return slices.DeleteFunc(slices.Clone(layers), func(layer templating.Layer) bool {
		only := []templating.Layer{layer}
		return len(templating.For(written.String(), only)) == 0 && len(templating.For(running.String(), only)) == 0
	})
}
