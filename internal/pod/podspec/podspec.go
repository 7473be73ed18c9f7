// Package podspec builds the pods that fnrunner itself creates. It makes no requests.
//
// A [Spec] is built in layers, each over the one before: the defaults, which isolate a function as kpt does under
// Docker; the cluster's [Template]; the namespace's; the caller's overlays; and the caller's [Settings]. The Spec's hash
// covers the result and is in its pods' names, so callers with equal Specs share pods, and other callers never do.
//
// A pod from [Spec.Pod] does not meet the contract yet. Package admission fills it in, in the webhook or in the caller.
// Functions such as [Image] and [TTL] read facts back from any evaluator pod.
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

// A Spec is everything that determines the pods of one function.
type Spec struct {
	// Image is the function's, as the caller wrote it.
	Image image.Ref
	Hash  string
	// WrapperImage is empty if the webhook is to fill the pods in.
	WrapperImage         string
	WrapperArchitectures []string

	// running is Image after the rewrite rules.
	running image.Ref
	pod     *corev1.Pod
	service *corev1.Service
	// token is set if each pod requires a secret of its callers.
	token bool
	// rewrites and brokenClusterTemplate are needed where there is no webhook.
	rewrites              image.Rewrites
	brokenClusterTemplate error
	// clusterVersion and origins are recorded on the pods, and are not in the hash.
	clusterVersion string
	origins        func() string
}

// A layerSource is all the layers that one source has for an image.
type layerSource struct {
	name   string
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
	sources := []layerSource{
		{name: cluster.Source, layers: layersFor(ref, running, cluster.Layers)},
		{name: template.Source, layers: layersFor(ref, running, template.Layers)},
		{name: cmp.Or(settings.OverlaySource, "overlays"), layers: layersFor(ref, running, settings.Overlays)},
	}
	pod, warnings, err := mergeSources(running, settings, sources)
	if err != nil {
		return nil, warnings, err
	}
	settings.apply(pod)
	warnings = append(warnings, enforceFixedFields(pod, settings)...)
	if violations := templating.Check(pod).Violations(); len(violations) > 0 {
		return nil, warnings, violations
	}
	if err := ArrangeWorkspace(pod); err != nil {
		return nil, warnings, err
	}

	// Remove the labels that the webhook and Porch select, which a layer may have added.
	// Then set the evaluator label if the webhook must fill the pod in.
	delete(pod.Labels, templating.PorchLabel)
	delete(pod.Labels, templating.EvaluatorLabel)
	if settings.WrapperImage == "" {
		metav1.SetMetaDataLabel(&pod.ObjectMeta, templating.EvaluatorLabel, "true")
	}
	metav1.SetMetaDataLabel(&pod.ObjectMeta, managedByLabel, managedBy)
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, ImageAnnotation, ref.String())
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, TemplateAnnotation, template.Source)
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, TemplateVersionAnnotation, template.Version(ref.String()))

	spec := &Spec{
		Image:                 ref,
		WrapperImage:          settings.WrapperImage,
		WrapperArchitectures:  settings.WrapperArchitectures,
		running:               running,
		pod:                   pod,
		token:                 settings.Token && settings.Service,
		rewrites:              rewrites,
		brokenClusterTemplate: template.BrokenCluster,
		origins:               sync.OnceValue(func() string { return originsOf(ref, running, settings, sources) }),
	}
	if template.cluster != nil {
		spec.clusterVersion = cluster.ClusterVersion(ref)
	}
	if settings.Service {
		if spec.service, err = buildService(Port(pod), cluster.Service, template.Service); err != nil {
			return nil, warnings, err
		}
	}
	return spec, warnings, spec.setHash(settings.Salt)
}

func mergeSources(running image.Ref, settings Settings, sources []layerSource) (*corev1.Pod, []string, error) {
	var layers []templating.Layer
	for _, source := range sources {
		layers = append(layers, source.layers...)
	}
	return templating.Merge(defaultPod(running.String(), settings), layers)
}

// originsOf builds the pod again, one source at a time, to see which source sets which field.
func originsOf(written, running image.Ref, settings Settings, sources []layerSource) string {
	pod := defaultPod(running.String(), settings)
	stages := []Stage{{Source: RewriteSource, Pod: pod}}
	for i, source := range sources {
		// The error is ignored: Build has succeeded, so a later source fixes any violation of the contract.
		pod, _, _ = mergeSources(running, settings, sources[:i+1])
		stages = append(stages, Stage{Source: source.name, Pod: pod})
	}
	pod = pod.DeepCopy()
	settings.apply(pod)
	stages = append(stages, Stage{Source: SettingsSource, Pod: pod})
	return TraceOrigins(defaultPod(written.String(), settings), stages)
}

// setHash hashes the objects' protobuf form, which has sorted maps and needs no reflection.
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
	// Slot is the number at the end of the pod's name.
	Slot int
	// Digest, if set, is what the image's tag is pinned to.
	Digest string
	// Refresh makes the lookup of the image accept no cached answer.
	Refresh bool
	// IsAdded marks a pod for a burst of load, which retires soon after the burst.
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
	if s.token { // The token is not in the hash. A caller that adopts the pod reads it from the pod.
		SetEnv(templating.Function(pod), evaluator.EnvToken, rand.Text())
	}
	keepOutOfMeshes(pod)
	spread(pod, HashLabel)
	if s.clusterVersion != "" {
		pod.Annotations[ClusterVersionAnnotation] = s.clusterVersion
	}
	if origins := s.origins(); origins != "" {
		pod.Annotations[OriginsAnnotation] = origins
	}
	if options.Digest != "" && s.Image.Digest() == "" {
		pin(pod, options.Digest)
	}
	if options.IsAdded {
		pod.Annotations[addedAnnotation] = "true"
		SetEnv(templating.Function(pod), evaluator.EnvIdleTimeout, min(TTL(pod), addedTTL).String())
		// An added pod's calls come back to back, and then not at all, so a prestarted process would only waste CPU.
		SetEnv(templating.Function(pod), evaluator.EnvPrestart, "false")
	}
	if options.Refresh {
		pod.Annotations[RefreshAnnotation] = "true"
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

// BasePod returns a copy of what all the Spec's pods have in common.
func (s *Spec) BasePod() *corev1.Pod { return s.pod.DeepCopy() }

// HasNetwork reports whether the function can have side effects.
func (s *Spec) HasNetwork() bool { return HasNetwork(s.pod) }

// Port returns the port on which the pods serve calls.
func (s *Spec) Port() int { return Port(s.pod) }

// slug returns at most 32 characters of a text, as a DNS-1035 label.
func slug(text string) string {
	slug := strings.Trim(notInName.ReplaceAllString(strings.ToLower(text), "-"), "-")
	slug = cmp.Or(slug, "fn")
	if slug[0] < 'a' {
		slug = "fn-" + slug
	}
	return strings.TrimRight(slug[:min(len(slug), 32)], "-")
}
