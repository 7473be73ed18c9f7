package podclient

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

const fieldManager = "fnrunner"

// FillIn admits a pod in this process, unless the Spec leaves that to the webhook.
func (c *Client) FillIn(ctx context.Context, spec *podspec.Spec, pod *corev1.Pod) (*corev1.Pod, error) {
	if spec.WrapperImage == "" {
		return pod, nil
	}
	wrapper := admission.Wrapper{Image: spec.WrapperImage, Architectures: spec.WrapperArchitectures}
	return admission.AdmitLocally(ctx, pod, wrapper, c.registries())
}

// Create creates a pod that has been through FillIn.
func (c *Client) Create(ctx context.Context, spec *podspec.Spec, pod *corev1.Pod) (*corev1.Pod, error) {
	pod = pod.DeepCopy()
	if injected := c.injectedMounts.Load(); injected != nil {
		podspec.KeepMounts(pod, *injected)
	}
	return c.submit(ctx, spec, pod, false)
}

// Accept returns an error if a slot's pod, whether created or found, is unfit for calls.
// ErrGone means that the caller should list the pods, and try again.
func (c *Client) Accept(ctx context.Context, id Identity, pod *corev1.Pod, created bool) error {
	if pod.Labels[podspec.HashLabel] != id.Spec.Hash {
		return fmt.Errorf("pod %s has the name that this function needs, but is not fnrunner's; "+
			"delete it, or use another namespace", pod.Name)
	}
	if !created && !id.Matches(pod) { // Another command took the name first, or somebody has edited the pod.
		return ErrGone
	}
	// If another webhook has added mounts, create the pod again, and tell its wrapper to leave those alone.
	if unlisted := podspec.UnlistedMounts(pod); len(unlisted) > 0 {
		c.Discard(ctx, pod)
		known := ptr.Deref(c.injectedMounts.Load(), nil)
		c.injectedMounts.Store(new(slices.Concat(known, unlisted)))
		return ErrGone
	}
	if err := id.CheckAdmitted(pod); err != nil {
		c.Discard(ctx, pod)
		return err
	}
	return nil
}

// Preview returns a slot's pod as it would be sent or, with onServer set, as it would be stored.
func (c *Client) Preview(ctx context.Context, spec *podspec.Spec, slot int, onServer bool) (*corev1.Pod, error) {
	pod := spec.Pod(podspec.PodOptions{Namespace: c.Namespace, Slot: slot, Refresh: onServer})
	if !onServer {
		return c.FillIn(ctx, spec, pod)
	}
	return c.DryRun(ctx, Identity{Spec: spec}, pod)
}

// DryRun returns a pod as the API server would store it, or an error if it would then be unfit for calls.
func (c *Client) DryRun(ctx context.Context, id Identity, pod *corev1.Pod) (*corev1.Pod, error) {
	name := pod.Name
	pod, err := c.FillIn(ctx, id.Spec, pod)
	if err != nil {
		return nil, err
	}
	pod, err = c.submit(ctx, id.Spec, withAnyName(pod), true)
	if err != nil {
		return nil, err
	}
	pod.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}
	pod.Name = name
	pod.GenerateName = ""
	pod.UID = ""
	return pod, id.CheckAdmitted(pod)
}

// withAnyName lets the API server choose a pod's name. A dry run would fail if a pod had the slot's name already.
func withAnyName(pod *corev1.Pod) *corev1.Pod {
	pod.GenerateName = pod.Name + "-"
	pod.Name = ""
	return pod
}

// submit creates a pod. If no webhook is registered, it fills the pod in itself. If the registry refuses the webhook, as
// when only the nodes have credentials, it looks up the argv with the caller's own credentials.
func (c *Client) submit(ctx context.Context, spec *podspec.Spec, pod *corev1.Pod, dryRun bool) (*corev1.Pod, error) {
	created, err := c.createPod(ctx, pod, dryRun)
	switch {
	case c.mayUpload(err):
		klog.FromContext(ctx).V(4).Info("Filling in the pod for an upload of the wrapper, since no webhook is registered")
		pod, err = c.fillForUpload(ctx, spec, pod)
	case image.IsDenied(err):
		klog.FromContext(ctx).V(4).Info("Looking up the image with local credentials, since the registry refused the webhook")
		pod, err = c.withArgv(ctx, pod, err)
	default:
		return created, err
	}
	if err != nil {
		return nil, err
	}
	created, err = c.createPod(ctx, pod, dryRun)
	// An invalid field comes from the user's settings, unless a policy reports it.
	isUsersFault := apierrors.IsInvalid(err) && !strings.Contains(err.Error(), "ValidatingAdmissionPolicy")
	if podspec.TakesUpload(pod) && kube.IsPolicyRefusal(err) && !isUsersFault {
		return nil, problem.Errorf(problem.UploadRefused,
			"with no fnrunner webhook, a pod takes its wrapper through an init container of %s: %w",
			pod.Spec.InitContainers[0].Image, err)
	}
	return created, err
}

func (c *Client) withArgv(ctx context.Context, pod *corev1.Pod, refusal error) (*corev1.Pod, error) {
	config, err := c.lookUpInstead(ctx, pod, refusal)
	if err != nil {
		return nil, err
	}
	return admission.WithArgv(ctx, pod, config)
}

// createPod sends a pod to the API server. If the cluster refuses our default uid or resources, it adapts them.
func (c *Client) createPod(ctx context.Context, pod *corev1.Pod, dryRun bool) (*corev1.Pod, error) {
	options := metav1.CreateOptions{FieldManager: fieldManager}
	if dryRun {
		options.DryRun = []string{metav1.DryRunAll}
	}
	if len(templating.Check(pod)) > 0 {
		pod = podspec.LeaveToWebhook(pod)
	}
	if c.assignsUIDs.Load() {
		pod, _ = podspec.WithoutDefaultUser(pod)
	}
	created, err := kube.RetryThroughOutage(ctx, c.Kube, func(ctx context.Context) (*corev1.Pod, error) {
		return c.Kube.Pods(c.Namespace).Create(ctx, pod.DeepCopy(), options)
	})
	if _, hasDefault := podspec.WithoutDefaultUser(pod); hasDefault && kube.IsUIDRefused(err) {
		c.assignsUIDs.Store(true)
		return c.createPod(ctx, pod, dryRun)
	}
	if fitted, ok := podspec.FitLimitRange(pod, err); ok {
		klog.FromContext(ctx).V(4).Info("Moving the default resources into the namespace's LimitRange", "pod", pod.Name)
		return c.createPod(ctx, fitted, dryRun)
	}
	if needsWebhook(pod, err) {
		return nil, c.noWebhook()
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

func (c *Client) noWebhook() error {
	const text = "no fnrunner webhook filled in the pod"
	if c.Namespace == metav1.NamespaceSystem || c.Namespace == kube.SystemNamespace {
		return problem.Errorf(problem.WebhookSkipsNamespace, "%s, since it never acts in %s", text, c.Namespace)
	}
	return problem.New(problem.WebhookMissing, text)
}

// CreateService creates a Service, unless it exists.
func (c *Client) CreateService(ctx context.Context, service *corev1.Service) error {
	services := c.Kube.Services(c.Namespace)
	_, err := kube.RetryThroughOutage(ctx, c.Kube, func(ctx context.Context) (*corev1.Service, error) {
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
