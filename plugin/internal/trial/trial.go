// Package trial tests a cluster with real pods, for install and doctor.
//
// A trial pod's function is the wrapper's own image, since that is the one image that every installation has.
// Its "echo" command returns the input, and its "reach" command tests whether an address accepts a connection.
package trial

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/image/bundle"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// A Trial makes pods as a caller with this template and these settings would.
type Trial struct {
	Pool     *pool.Pool
	Template podspec.Template
	Settings podspec.Settings
	// Image is the wrapper's image. Only Admit, which learns it from the webhook, and HasWebhook work without it.
	Image string
	// Uploads is set where there is no webhook. The function is then busybox, which such pods need anyway.
	Uploads bool
}

// placeholder is the function's image in a dry run, while the wrapper's image is not known.
const placeholder = "fnrunner.invalid/trial"

var echoArgv = []string{bundle.WrapperPath, "echo"}

func (t Trial) spec(name string, argv []string) (*podspec.Spec, error) {
	ref, err := image.Parse(name)
	if err != nil {
		return nil, err
	}
	t.Settings.Entrypoint = argv
	t.Settings.Salt = rand.Text()
	t.Settings.TTL = time.Minute
	// Rewrite the wrapper's image to itself, so that none of the cluster's rewrite rules redirects it.
	if !t.Uploads {
		t.Settings.Rewrites = image.Rewrites{{From: ref.Remote().Context().Name(), To: ref.Repository()}}
	}
	spec, _, err := podspec.Build(ref, t.Template, t.Settings)
	return spec, err
}

func (t Trial) dryRun(ctx context.Context, name string, argv []string) (*corev1.Pod, error) {
	spec, err := t.spec(name, argv)
	if err != nil {
		return nil, err
	}
	return t.Pool.Pods.Preview(ctx, spec, 0, true)
}

// HasWebhook reports whether a webhook is registered for the Trial's pods.
func (t Trial) HasWebhook(ctx context.Context) bool {
	spec, err := t.spec(placeholder, echoArgv)
	return err != nil || t.Pool.Pods.HasWebhook(ctx, spec) // Admit reports the error.
}

// Admit returns the wrapper image that a new pod would get. It needs no registry.
func (t Trial) Admit(ctx context.Context) (string, error) {
	name := cmp.Or(t.Settings.WrapperImage, t.Image, placeholder)
	if t.Uploads {
		name = podspec.UploadImage
	}
	if name == placeholder {
		t.Settings.Annotations = labels.Merge(t.Settings.Annotations, labels.Set{admission.TrialAnnotation: "true"})
	}
	pod, err := t.dryRun(ctx, name, echoArgv)
	if err != nil {
		return "", err
	}
	return podspec.InitContainer(pod, templating.CopyContainer).Image, nil
}

// LookUp checks, with a dry run, that the webhook can read the wrapper's image from its registry.
func (t Trial) LookUp(ctx context.Context) error {
	_, err := t.dryRun(ctx, t.Image, nil)
	return err
}

// RoundTrip creates a pod, and checks that it returns a call's input.
func (t Trial) RoundTrip(ctx context.Context) error {
	sent := rand.Text()
	argv := echoArgv
	if t.Uploads {
		t.Image = podspec.UploadImage
		argv = []string{podspec.Busybox, "cat"}
	}
	answer, err := t.call(ctx, argv, sent)
	if err == nil && answer != sent {
		return fmt.Errorf("the answer was %q, and not what was sent", answer)
	}
	return err
}

func (t Trial) call(ctx context.Context, argv []string, input string) (string, error) {
	spec, err := t.spec(t.Image, argv)
	if err != nil {
		return "", err
	}
	call := evaluator.Call{Stdin: []byte(input), Timeout: 30 * time.Second}
	out, err := t.Pool.Group(spec, "", pool.Policy{Disposable: true}).Evaluate(ctx, call)
	if err == nil && out.ExitCode != 0 {
		return "", fmt.Errorf("the trial's function exited with code %d: %s", out.ExitCode, bytes.TrimSpace(out.Stderr))
	}
	return string(out.Stdout), err
}

// Reaches reports whether a pod of the namespace can call the runner or the wrapper at HOST:PORT.
func (t Trial) Reaches(ctx context.Context, address string) (bool, error) {
	t.Settings.Network = true
	answer, err := t.call(ctx, []string{bundle.WrapperPath, "reach", address}, "")
	return answer != "closed", err
}

// AdmitsNetwork reports whether the namespace admits a trial pod whose function has the network.
func (t Trial) AdmitsNetwork(ctx context.Context) bool {
	t.Settings.Network = true
	_, err := t.dryRun(ctx, t.Image, echoArgv)
	return err == nil
}

// PodsReachEachOther reports whether one pod of the namespace can call another.
// In a namespace whose NetworkPolicy forbids that, it shows whether the cluster enforces policies.
func (t Trial) PodsReachEachOther(ctx context.Context) (bool, error) {
	spec, err := t.spec(t.Image, echoArgv)
	if err != nil {
		return false, err
	}
	pods, err := t.Pool.Group(spec, "", pool.Policy{Disposable: true}).Warm(ctx, 1)
	if err != nil {
		return false, err
	}
	// Wait for the pod's IP, which its status may not have yet when the pod already answers.
	target := pods[0]
	err = wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		target, err = t.Pool.Pods.Kube.Pods(pods[0].Namespace).Get(ctx, pods[0].Name, metav1.GetOptions{})
		return err == nil && target.Status.PodIP != "", err
	})
	if err != nil {
		return false, err
	}
	return t.Reaches(ctx, net.JoinHostPort(target.Status.PodIP, strconv.Itoa(spec.Port())))
}

// ErrNoAdmission means that the time ran out in AwaitAdmission.
var ErrNoAdmission = errors.New("admission did not begin to work in time")

// AwaitAdmission waits until a dry-run pod gets the Trial's Image. Just after an install, the API server
// may not know the webhook's configuration yet, or may not reach its pods.
func (t Trial) AwaitAdmission(ctx context.Context) error {
	// Compare only the digest, since another webhook may rewrite the image's registry.
	_, _, digest := image.Split(t.Image)
	var last error
	err := wait.PollUntilContextCancel(ctx, 200*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		injected, err := t.Admit(ctx)
		if ctx.Err() == nil {
			last = err
		}
		if reason := problem.ReasonOf(err); reason == problem.WebhookMissing || reason == problem.WebhookDown {
			return false, nil
		}
		return strings.HasSuffix(injected, digest), err
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.Join(ErrNoAdmission, last)
	}
	return err
}
