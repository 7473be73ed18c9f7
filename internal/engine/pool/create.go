package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

const fieldManager = "fnrunner"

var errWebhookTooOld = problem.New(problem.WebhookTooOld, "fnrunner's webhook in this cluster is of an earlier release")

// create creates the slot's pod, or adopts it if another process has just created it. It returns errGone if the Group
// should list its pods and try again.
func (s *podStart) create(ctx context.Context) (*corev1.Pod, error) {
	p := s.group.pool
	spec := s.group.spec
	id := s.group.identity()
	if !s.mayCreate {
		return nil, fmt.Errorf("the pod of %s was lost, and a new one might run other code, since the tag can move; "+
			"name the image by a version or a digest", spec.Image)
	}
	s.report(spec.Name(s.slot), podstate.Scheduling, "")
	options := podspec.PodOptions{Namespace: p.Namespace(), Slot: s.slot, IsAdded: s.isAdded}
	wanted, err := p.fillIn(ctx, spec, id.newPod(options))
	if err != nil {
		return nil, err
	}
	if s.isSinglePod {
		wanted.Annotations[irreplaceableAnnotation] = "true"
	}
	if s.nodeToAvoid != "" {
		podspec.AvoidNode(wanted, s.nodeToAvoid)
	}
	if injected := p.injectedMounts.Load(); injected != nil {
		podspec.KeepMounts(wanted, *injected)
	}
	pod, created, err := s.createOrGet(ctx, wanted)
	if err != nil {
		return nil, err
	}
	s.group.log.V(4).Info("The pod exists", "pod", pod.Name, "createdHere", created, "added", s.isAdded)
	if created {
		p.options.Observe(Event{Kind: Created, Image: s.group.image, Pod: pod.Name})
		p.deleteFinished.Do(func() { p.background(p.deleteFinishedPods) })
	}
	if pod.Labels[podspec.HashLabel] != spec.Hash {
		return nil, fmt.Errorf("pod %s has the name that this function needs, but is not fnrunner's; "+
			"delete it, or use another namespace", pod.Name)
	}
	if !created && !s.group.matches(pod) { // Another command took the name first, or somebody has edited the pod.
		return nil, errGone
	}
	// If another webhook has added mounts, create the pod again, and tell its wrapper to leave those alone.
	if unlisted := podspec.UnlistedMounts(pod); len(unlisted) > 0 {
		p.discard(pod)
		known := ptr.Deref(p.injectedMounts.Load(), nil)
		p.injectedMounts.Store(new(slices.Concat(known, unlisted)))
		return nil, errGone
	}
	if err := checkAdmitted(pod, id.digest); err != nil {
		p.discard(pod)
		return nil, err
	}
	if created {
		s.group.noteAdmitted(pod)
	}
	s.mustUpload = created && podspec.TakesUpload(pod)
	return pod, nil
}

// checkAdmitted returns an error if admission has left a pod unfit for calls.
func checkAdmitted(pod *corev1.Pod, digest string) error {
	found := templating.Check(pod)
	switch {
	case len(found) > 0:
		return fmt.Errorf("another admission webhook changed the pod: %w", found)
	case !admission.IsCurrentRevision(pod):
		return errWebhookTooOld
	case !runsDigest(pod, digest):
		return fmt.Errorf("another admission webhook changed the pod's image to %s, where %s was wanted", podspec.Image(pod), digest)
	}
	return nil
}

func (s *podStart) createOrGet(ctx context.Context, wanted *corev1.Pod) (pod *corev1.Pod, created bool, err error) {
	p := s.group.pool
	pod, err = p.submit(ctx, s.group.spec, wanted, false)
	if kube.IsQuotaExceeded(err) {
		return s.awaitQuota(ctx, wanted, err)
	}
	if !apierrors.IsAlreadyExists(err) {
		return pod, err == nil, err
	}
	pod, err = p.get(ctx, wanted.Name)
	if apierrors.IsNotFound(err) {
		return nil, false, errGone
	}
	return pod, false, err
}

// submit creates a pod. If no webhook is registered, it fills the pod in itself. If the registry refuses the webhook, as
// when only the nodes have credentials, it looks up the argv with the caller's own credentials.
func (p *Pool) submit(ctx context.Context, spec *podspec.Spec, pod *corev1.Pod, dryRun bool) (*corev1.Pod, error) {
	created, err := p.createPod(ctx, pod, dryRun)
	switch {
	case p.mayUpload(err):
		p.log.V(4).Info("Filling in the pod for an upload of the wrapper, since no webhook is registered")
		pod, err = p.fillForUpload(ctx, spec, pod)
	case image.IsDenied(err):
		p.log.V(4).Info("Looking up the image with local credentials, since the registry refused the webhook")
		pod, err = p.withArgv(ctx, pod, err)
	default:
		return created, err
	}
	if err != nil {
		return nil, err
	}
	created, err = p.createPod(ctx, pod, dryRun)
	// An invalid field comes from the user's settings, unless a policy reports it.
	isUsersFault := apierrors.IsInvalid(err) && !strings.Contains(err.Error(), "ValidatingAdmissionPolicy")
	if podspec.TakesUpload(pod) && kube.IsPolicyRefusal(err) && !isUsersFault {
		return nil, problem.Errorf(problem.UploadRefused,
			"with no fnrunner webhook, a pod takes its wrapper through an init container of %s: %w",
			pod.Spec.InitContainers[0].Image, err)
	}
	return created, err
}

func (p *Pool) withArgv(ctx context.Context, pod *corev1.Pod, refusal error) (*corev1.Pod, error) {
	config, err := p.lookUpInstead(ctx, pod, refusal)
	if err != nil {
		return nil, err
	}
	return admission.WithArgv(ctx, pod, config)
}

// createPod sends a pod to the API server. If the cluster refuses our default uid or resources, it adapts them.
func (p *Pool) createPod(ctx context.Context, pod *corev1.Pod, dryRun bool) (*corev1.Pod, error) {
	options := metav1.CreateOptions{FieldManager: fieldManager}
	if dryRun {
		options.DryRun = []string{metav1.DryRunAll}
	}
	if len(templating.Check(pod)) > 0 {
		pod = podspec.LeaveToWebhook(pod)
	}
	if p.assignsUIDs.Load() {
		pod, _ = podspec.WithoutDefaultUser(pod)
	}
	created, err := kube.RetryThroughOutage(ctx, p.options.Client, func(ctx context.Context) (*corev1.Pod, error) {
		return p.options.Client.Pods(p.Namespace()).Create(ctx, pod.DeepCopy(), options)
	})
	if _, hasDefault := podspec.WithoutDefaultUser(pod); hasDefault && kube.IsUIDRefused(err) {
		p.assignsUIDs.Store(true)
		return p.createPod(ctx, pod, dryRun)
	}
	if fitted, ok := podspec.FitLimitRange(pod, err); ok {
		p.log.V(4).Info("Moving the default resources into the namespace's LimitRange", "pod", pod.Name)
		return p.createPod(ctx, fitted, dryRun)
	}
	if needsWebhook(pod, err) {
		return nil, p.noWebhook()
	}
	return created, err
}

// needsWebhook reports whether a pod was rejected as invalid because it lacks what the webhook adds: the copy
// container's image, or the volume that a mount names.
func needsWebhook(pod *corev1.Pod, err error) bool {
	refusal, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || !apierrors.IsInvalid(err) || refusal.Status().Details == nil {
		return false
	}
	copier := slices.IndexFunc(pod.Spec.InitContainers, func(c corev1.Container) bool {
		return c.Name == templating.CopyContainer
	})
	return slices.ContainsFunc(refusal.Status().Details.Causes, func(cause metav1.StatusCause) bool {
		if cause.Type == metav1.CauseTypeFieldValueRequired {
			return cause.Field == fmt.Sprintf("spec.initContainers[%d].image", copier)
		}
		return cause.Type == metav1.CauseTypeFieldValueNotFound && strings.Contains(cause.Message, templating.ToolsVolume)
	})
}

func (p *Pool) noWebhook() error {
	const text = "no fnrunner webhook filled in the pod"
	if namespace := p.Namespace(); namespace == metav1.NamespaceSystem || namespace == kube.SystemNamespace {
		return problem.Errorf(problem.WebhookSkipsNamespace, "%s, since it never acts in %s", text, namespace)
	}
	return problem.New(problem.WebhookMissing, text)
}

func (p *Pool) createService(ctx context.Context, service *corev1.Service) error {
	services := p.options.Client.Services(p.Namespace())
	_, err := kube.RetryThroughOutage(ctx, p.options.Client, func(ctx context.Context) (*corev1.Service, error) {
		// Read first: each attempt to create a Service takes an IP address and a share of the quota.
		if found, err := services.Get(ctx, service.Name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return found, err
		}
		return services.Create(ctx, service, metav1.CreateOptions{FieldManager: fieldManager})
	})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
