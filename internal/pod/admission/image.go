package admission

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

const (
	// TrialAnnotation is "true" on a dry run with which install and doctor test admission.
	TrialAnnotation = "fnrunner.dev/trial"
	// digestRequestAnnotation marks a digest request. Its value is the digest that the caller knows, or noDigest.
	digestRequestAnnotation = "fnrunner.dev/ask-digest"
	noDigest                = "none"
)

// RequestDigest marks a dry-run pod, so that the webhook denies it and returns the digest of its image.
// A denial comes before any quota or policy is consulted. If the tag still names the known digest,
// which may be empty, the lookup is a single HEAD request.
func RequestDigest(pod *corev1.Pod, known string) {
	pod.Annotations[digestRequestAnnotation] = cmp.Or(known, noDigest)
}

// A DigestAnswer is the error with which Admit answers a pod that RequestDigest has marked.
type DigestAnswer struct{ Digest string }

func (*DigestAnswer) Error() string { return "the pod only asks for its image's digest" }

// ImageRequest returns the registry lookup for the image of a pod's function, without credentials. The tag is checked
// for each pod, so that one created after a push runs the new image. Only a pool's pod accepts a cached digest,
// since its caller has checked the tag as far as its own pull policy asks. A full version is not meant to move, so an
// outage of its registry stops no pod.
func ImageRequest(pod *corev1.Pod) (image.Request, error) {
	mustCheck := pod.Annotations[podspec.RefreshAnnotation] == "true" ||
		templating.Function(pod).ImagePullPolicy == corev1.PullAlways
	ref, err := image.Parse(podspec.Image(pod))
	request := image.Request{
		Image:        ref,
		Architecture: pod.Spec.NodeSelector[corev1.LabelArchStable],
		Fresh:        mustCheck || pod.Labels[podspec.HashLabel] == "",
		KeepsLast:    !mustCheck && !ref.Floats(),
	}
	if known := pod.Annotations[digestRequestAnnotation]; known != noDigest {
		request.KnownDigest = known
	}
	return request, err
}

// resolveTrialImage gives a trial the wrapper's image as its function, so that the cluster's policies judge
// a real image. The trial's creator may not know that image's name.
func (d *draft) resolveTrialImage() {
	isTrial := d.in.IsDryRun && d.pod.Annotations[TrialAnnotation] == "true"
	if isTrial && podspec.InitContainer(d.pod, templating.CopyContainer).Image == "" {
		templating.Function(d.pod).Image = d.in.Wrapper.Image
	}
}

// lookUpImage checks that the function's image is allowed, and reads it from its registry if the argv depends on it.
func (d *draft) lookUpImage(ctx context.Context) error {
	if err := d.in.checkImage(d.pod); err != nil {
		return err
	}
	isDigestRequest := d.original.Annotations[digestRequestAnnotation] != ""
	if !templating.NeedsImage(d.pod) && !isDigestRequest {
		return nil
	}
	config, err := d.in.LookUp(ctx, d.pod)
	if err != nil {
		return err
	}
	klog.FromContext(ctx).V(4).Info("Looked up the function's image", "image", podspec.Image(d.pod), "digest", config.Digest)
	if isDigestRequest {
		return &DigestAnswer{Digest: config.Digest}
	}
	d.config = config
	return nil
}

// checkImage enforces AllowedImages. It exempts the wrapper's image, which install and doctor run as a test.
// Under another name that image is exempt only if it needs no lookup, so that no unlisted registry is contacted.
func (in Inputs) checkImage(pod *corev1.Pod) error {
	name := podspec.Image(pod)
	isExempt := name == in.Wrapper.Image || (in.isWrapper(name) && !templating.NeedsImage(pod))
	if len(in.AllowedImages) == 0 || name == "" || isExempt {
		return nil
	}
	return in.checkAllowed(name)
}

func (in Inputs) checkAllowed(name string) error {
	ref, err := image.Parse(name)
	if err != nil {
		return err
	}
	if err := in.AllowedImages.Check(ref); err != nil {
		return &problem.Error{Reason: problem.ImageNotAllowed, Err: err}
	}
	return nil
}

// checkSuppliedCode enforces AllowedImages on the containers that supply the wrapper or a script's dependencies, since
// those decide what the function's container runs. It exempts every version in the repository of the webhook's own
// wrapper, and Porch's pods, which bring Porch's.
func (in Inputs) checkSuppliedCode(pod *corev1.Pod) error {
	if isPorchs := !hasEvaluatorLabel(pod) && pod.Labels[podspec.HashLabel] == ""; isPorchs || len(in.AllowedImages) == 0 {
		return nil
	}
	ownRepository, _, _ := image.Split(in.Wrapper.Image)
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		suppliesCode := slices.ContainsFunc(container.VolumeMounts, func(mount corev1.VolumeMount) bool {
			return !mount.ReadOnly && (mount.Name == templating.ToolsVolume || mount.Name == podspec.DependenciesVolume)
		})
		repository, _, _ := image.Split(container.Image)
		if !suppliesCode || in.isWrapper(container.Image) || repository == ownRepository {
			continue
		}
		if err := in.checkAllowed(container.Image); err != nil {
			return fmt.Errorf("the container %s supplies the function's code, and is not %s: %w", container.Name, in.Wrapper.Image, err)
		}
	}
	return nil
}

// isWrapper recognizes the wrapper's image by its name or its digest, since a policy may have changed its registry.
func (in Inputs) isWrapper(name string) bool {
	_, _, digest := image.Split(name)
	return name == in.Wrapper.Image || (digest != "" && strings.HasSuffix(in.Wrapper.Image, "@"+digest))
}
