// Package podspec describes the pods that fnrunner itself creates.
//
// A Spec is built in layers: the defaults, which match what kpt gives a function
// under Docker; the cluster's template; the namespace's; overlays; and the caller's Settings.
// Its hash covers all of that, so equal Specs share pods and different ones
// never do. The package also reads those facts back from a running pod.
package podspec

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// A Spec is all that shapes the pods of one function.
type Spec struct {
	// Image is the function's, as the caller wrote it.
	Image image.Ref
	Hash  string
	// WrapperImage is empty when the contract is left to the webhook.
	WrapperImage string

	running              image.Ref
	pod                  *corev1.Pod
	service              *corev1.Service
	token                bool
	wrapperArchitectures []string
	// rewrites and brokenClusterTemplate matter where there is no webhook.
	rewrites              image.Rewrites
	brokenClusterTemplate error
	// clusterVersion and origins are recorded on the pods, and are no part of the hash.
	clusterVersion string
	origins        func() string
}

// rewriteSource is the layer that a rewritten image is said to come from.
const rewriteSource = "rewrite rule"

// A namedLayer is all that one source says about an image.
type namedLayer struct {
	source string
	layers []templating.Layer
}

// Build returns the Spec for an image, and warnings about the template.
func Build(ref image.Ref, template Template, settings Settings) (*Spec, []string, error) {
	rewrites := slices.Concat(template.Rewrites(), settings.Rewrites)
	running, err := rewrites.Apply(ref)
	if err != nil {
		return nil, nil, err
	}
	cluster := cmp.Or(template.cluster, new(Template))
	sources := []namedLayer{
		{source: cluster.Source, layers: layersFor(ref, running, cluster.layers)},
		{source: template.Source, layers: layersFor(ref, running, template.layers)},
		{source: "--pod-spec", layers: layersFor(ref, running, settings.Overlays)},
	}
	pod, warnings, err := mergeSources(running, settings, sources)
	if err != nil {
		return nil, warnings, err
	}
	settings.apply(pod)
	warnings = append(warnings, settle(pod, settings)...)
	if violations := templating.Check(pod).Violations(); len(violations) > 0 {
		return nil, warnings, violations
	}
	if err := arrangeWorkspace(pod); err != nil {
		return nil, warnings, err
	}

	// Only pods that are left to the webhook carry a label that it, or Porch, selects.
	delete(pod.Labels, templating.PorchLabel)
	delete(pod.Labels, templating.EvaluatorLabel)
	if settings.WrapperImage == "" {
		metav1.SetMetaDataLabel(&pod.ObjectMeta, templating.EvaluatorLabel, "true")
	}
	metav1.SetMetaDataLabel(&pod.ObjectMeta, managedByLabel, managedBy)
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, imageAnnotation, ref.String())
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, TemplateAnnotation, template.Source)
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, TemplateVersionAnnotation, template.Version(ref.String()))

	spec := &Spec{Image: ref, WrapperImage: settings.WrapperImage, pod: pod, token: settings.Token && settings.Service}
	spec.wrapperArchitectures = settings.WrapperArchitectures
	spec.rewrites = rewrites
	spec.running = running
	spec.brokenClusterTemplate = template.BrokenCluster
	spec.origins = sync.OnceValue(func() string { return originsOf(ref, running, settings, sources) })
	if template.cluster != nil {
		spec.clusterVersion = cluster.clusterVersion(ref)
	}
	if settings.Service {
		if spec.service, err = buildService(Port(pod), cluster.service, template.service); err != nil {
			return nil, warnings, err
		}
	}
	return spec, warnings, spec.setHash(settings.Salt)
}

func mergeSources(running image.Ref, settings Settings, sources []namedLayer) (*corev1.Pod, []string, error) {
	var layers []templating.Layer
	for _, source := range sources {
		layers = append(layers, source.layers...)
	}
	return templating.Merge(defaultPod(running.String(), settings), layers)
}

// originsOf builds the pod again, a source at a time.
func originsOf(written, running image.Ref, settings Settings, sources []namedLayer) string {
	pod := defaultPod(running.String(), settings)
	stages := []stage{{source: rewriteSource, pod: pod}}
	for i, source := range sources {
		pod, _, _ = mergeSources(running, settings, sources[:i+1]) // a later source may mend a violation
		stages = append(stages, stage{source: source.source, pod: pod})
	}
	pod = pod.DeepCopy()
	settings.apply(pod)
	stages = append(stages, stage{source: "flags", pod: pod})
	return traceOrigins(defaultPod(written.String(), settings), stages)
}

// setHash uses the objects' protobuf form, which has sorted maps and needs no reflection.
func (s *Spec) setHash(salt string) error {
	pod, podErr := s.pod.Marshal()
	service, serviceErr := cmp.Or(s.service, new(corev1.Service)).Marshal()
	sum := sha256.Sum256(fmt.Appendf(nil, "%x %x %q %q", pod, service, s.WrapperImage, salt))
	s.Hash = hex.EncodeToString(sum[:8])
	return errors.Join(podErr, serviceErr)
}

// PodOptions are what differs among the pods of one Spec.
type PodOptions struct {
	Namespace string
	Slot      int
	// Digest, if set, is what the image's tag is pinned to.
	Digest string
	// Refresh has the image looked up past any cache.
	Refresh bool
	// IsAdded makes a pod for a burst of load, which retires soon after it.
	IsAdded bool
}

// Pod returns one of the Spec's pods, with the contract still to be filled in.
func (s *Spec) Pod(options PodOptions) *corev1.Pod {
	pod := s.pod.DeepCopy()
	pod.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}
	pod.Namespace = options.Namespace
	pod.Name = s.Name(options.Slot)
	pod.Labels[HashLabel] = s.Hash
	pod.Labels[podLabel] = pod.Name
	if s.token { // no part of the identity: whoever adopts the pod reads it there
		setEnv(templating.Function(pod), evaluator.EnvToken, rand.Text())
	}
	keepOutOfMeshes(pod)
	spread(pod, HashLabel)
	if s.clusterVersion != "" {
		pod.Annotations[clusterVersionAnnotation] = s.clusterVersion
	}
	if origins := s.origins(); origins != "" {
		pod.Annotations[originsAnnotation] = origins
	}
	if options.Digest != "" && s.Image.Digest() == "" {
		pin(pod, options.Digest)
	}
	if options.IsAdded {
		pod.Annotations[addedAnnotation] = "true"
		setEnv(templating.Function(pod), evaluator.EnvIdleTimeout, min(TTL(pod), addedTTL).String())
	}
	if options.Refresh {
		pod.Annotations[refreshAnnotation] = "true"
	}
	return pod
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// Name returns the name of a slot's pod: a DNS-1035 label with room for a Service's suffix.
func (s *Spec) Name(slot int) string {
	return fmt.Sprintf("%s-%s-%d", slug(path.Base(s.Image.Repository())), s.Hash[:min(len(s.Hash), 12)], slot)
}

// RunningImage returns the function's image after the rewrite rules.
func (s *Spec) RunningImage() image.Ref { return s.running }

// Wrapper is for a Spec that is not left to the webhook.
func (s *Spec) Wrapper() Wrapper {
	return Wrapper{Image: s.WrapperImage, Architectures: s.wrapperArchitectures}
}

// Grants returns what the pods give their function beyond the isolation.
func (s *Spec) Grants() []string { return Grants(s.pod) }

// HasNetwork reports whether the function can have side effects.
func (s *Spec) HasNetwork() bool { return HasNetwork(s.pod) }

// Port returns the port on which the pods serve calls.
func (s *Spec) Port() int { return Port(s.pod) }

func slug(text string) string {
	slug := strings.Trim(notInName.ReplaceAllString(strings.ToLower(text), "-"), "-")
	slug = cmp.Or(slug, "fn")
	if slug[0] < 'a' {
		slug = "fn-" + slug
	}
	return strings.TrimRight(slug[:min(len(slug), 32)], "-")
}
