package podclient

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

const (
	// A running container may refuse an attach for a moment. attachLimit is how long that may last.
	attachPeriod = 250 * time.Millisecond
	attachLimit  = 5 * time.Second
)

// mayUpload reports whether an error says that there is no webhook, and the Client can upload the wrapper instead.
// A webhook that is registered and does not answer gives another error, and is never bypassed.
func (c *Client) mayUpload(err error) bool {
	return c.Wrappers != nil && problem.ReasonOf(err) == problem.WebhookMissing
}

// fillForUpload admits a pod in this process, and makes it wait for this process to upload the wrapper.
func (c *Client) fillForUpload(ctx context.Context, spec *podspec.Spec, pod *corev1.Pod) (*corev1.Pod, error) {
	archives, err := c.Wrappers()
	if err != nil {
		return nil, err
	}
	uploadImage, err := spec.UploadImage()
	if err != nil {
		return nil, err
	}
	wrapper := admission.Wrapper{Image: uploadImage, Architectures: slices.Sorted(maps.Keys(archives))}
	filled, err := admission.AdmitLocally(ctx, pod, wrapper, c.registries())
	if err != nil {
		return nil, err
	}
	podspec.AwaitUpload(filled, archives)
	return filled, nil
}

// Upload gives the wrapper to a pod that this process has created, and whose copy container is running.
func (c *Client) Upload(ctx context.Context, pod *corev1.Pod, onProgress func(percent int)) error {
	archives, err := c.Wrappers()
	if err != nil {
		return err
	}
	begun := time.Now()
	return wait.PollUntilContextCancel(ctx, attachPeriod, true, func(ctx context.Context) (bool, error) {
		hasBegun, err := c.attach(ctx, pod, archives, onProgress)
		if err == nil {
			return true, nil
		}
		klog.FromContext(ctx).V(4).Info("Uploading the wrapper failed", "pod", pod.Name, "attached", hasBegun, "err", err)
		if isDenial(err) {
			return true, problem.Errorf(problem.UploadRefused, "cannot attach to pod %s to upload the wrapper: %w", pod.Name, err)
		}
		current, getErr := c.Refresh(ctx, pod)
		switch {
		case errors.Is(getErr, ErrGone) || (getErr == nil && current.DeletionTimestamp != nil):
			return true, ErrGone // Somebody has deleted the pod, perhaps as abandoned.
		case hasBegun || problem.ReasonOf(err) != "":
			return true, err
		case time.Since(begun) > attachLimit:
			return true, fmt.Errorf("cannot attach to pod %s, as `kubectl attach` would, to upload the wrapper: %w", pod.Name, err)
		}
		return false, nil
	})
}

// isDenial reports whether RBAC or an admission policy refused a request, so that trying again is of no use.
// A failed upgrade keeps only the text of the API server's answer.
func isDenial(err error) bool {
	return apierrors.IsForbidden(err) || problem.ReasonOf(err) == problem.PodsForbidden ||
		strings.Contains(err.Error(), " is forbidden: ") || strings.Contains(err.Error(), " denied the request")
}

// LacksUploader reports whether a pod's copy container is running, and nobody has attached to it yet. Its script logs a
// line as soon as somebody does.
func (c *Client) LacksUploader(ctx context.Context, pod *corev1.Pod) bool {
	if !podspec.TakesUpload(pod) || !podstate.IsCopying(pod) {
		return false
	}
	options := &corev1.PodLogOptions{Container: templating.CopyContainer, LimitBytes: new(int64(1))}
	log, err := kube.Request(ctx, c.Kube.Pods(pod.Namespace).GetLogs(pod.Name, options).DoRaw)
	return err == nil && len(log) == 0
}

// attach makes one attempt to upload. It speaks the protocol of podspec's upload.sh, and hasBegun says that the script answered.
func (c *Client) attach(
	ctx context.Context, pod *corev1.Pod, archives map[string][]byte, onProgress func(percent int),
) (hasBegun bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stdin, toPod := io.Pipe()
	fromPod, stdout := io.Pipe()
	defer toPod.Close()
	defer fromPod.Close()
	go func() {
		greeted := io.MultiReader(strings.NewReader("\n"), stdin)
		_ = stdout.CloseWithError(dial.Attach(ctx, c.AttachConfig(), pod, templating.CopyContainer, greeted, stdout))
	}()

	lines := bufio.NewScanner(fromPod)
	if !lines.Scan() {
		return false, cmp.Or(lines.Err(), io.ErrUnexpectedEOF)
	}
	archive := archives[lines.Text()]
	if archive == nil {
		return true, fmt.Errorf("pod %s is on a node for %.20q, and this fnrunner has no wrapper for that", pod.Name, lines.Text())
	}
	go func() { _, _ = toPod.Write(archive) }() // The pod reports an incomplete upload.
	for lines.Scan() {
		if lines.Text() == "done" {
			return true, nil
		}
		if received, err := strconv.Atoi(lines.Text()); err == nil {
			onProgress(100 * received / len(archive))
		}
	}
	return true, fmt.Errorf("the upload of the wrapper to pod %s was cut off; try again: %w", pod.Name, cmp.Or(lines.Err(), io.EOF))
}

// HasWebhook reports whether a webhook is registered for a Spec's pods. It may yet refuse them, or not answer.
func (c *Client) HasWebhook(ctx context.Context, spec *podspec.Spec) bool {
	// If there is no webhook, the API server answers at once.
	ctx, cancel := context.WithTimeout(ctx, kube.ConnectLimit)
	defer cancel()
	_, err := c.createPod(ctx, withAnyName(spec.Pod(podspec.PodOptions{Namespace: c.Namespace})), true)
	return problem.ReasonOf(err) != problem.WebhookMissing
}
