// Package trial tries a cluster out, for install and doctor. Its function is the
// wrapper's own image, the one image that every installation has.
package trial

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/image/bundle"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// A Trial makes pods as a caller with this template and these settings would.
type Trial struct {
	Pool     *pool.Pool
	Template podspec.Template
	Settings podspec.Settings
	// Image is the wrapper's, if it is known. Otherwise the webhook supplies it.
	Image string
	// Uploads is set where there is no webhook. The function is then busybox, which such pods need anyway.
	Uploads bool
}

// placeholder stands for the wrapper's image in a dry run, if that is not known.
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
	// No rule may redirect our own image.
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
	return t.Pool.Preview(ctx, spec, 0, true)
}

// HasWebhook reports whether one is registered for the Trial's pods.
func (t Trial) HasWebhook(ctx context.Context) bool {
	spec, err := t.spec(placeholder, echoArgv)
	return err != nil || t.Pool.HasWebhook(ctx, spec) // Admit reports it
}

// Admit returns the wrapper image that a new pod would get. It needs no registry.
func (t Trial) Admit(ctx context.Context) (string, error) {
	name := cmp.Or(t.Settings.WrapperImage, t.Image, placeholder)
	if t.Uploads {
		name = podspec.UploadImage
	}
	if name == placeholder {
		t.Settings.Annotations = labels.Merge(t.Settings.Annotations, labels.Set{podspec.TrialAnnotation: "true"})
	}
	pod, err := t.dryRun(ctx, name, echoArgv)
	if err != nil {
		return "", err
	}
	containers := pod.Spec.InitContainers
	i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == templating.CopyContainer })
	return containers[i].Image, nil // a preview keeps the contract
}

// LookUp has an image's argv read from its registry.
func (t Trial) LookUp(ctx context.Context, name string) error {
	_, err := t.dryRun(ctx, name, nil)
	return err
}

// RoundTrip makes one call to a pod of its own.
func (t Trial) RoundTrip(ctx context.Context, wrapperImage string) error {
	sent := rand.Text()
	argv := echoArgv
	if t.Uploads {
		wrapperImage = podspec.UploadImage
		argv = []string{podspec.Busybox, "cat"}
	}
	answer, err := t.call(ctx, wrapperImage, argv, sent)
	if err == nil && answer != sent {
		return fmt.Errorf("the answer was %q, and not what was sent", answer)
	}
	return err
}

func (t Trial) call(ctx context.Context, wrapperImage string, argv []string, input string) (string, error) {
	spec, err := t.spec(wrapperImage, argv)
	if err != nil {
		return "", err
	}
	call := evaluator.Call{Stdin: []byte(input), Timeout: 30 * time.Second}
	out, err := t.Pool.Function(spec, "", pool.Policy{Disposable: true}).Evaluate(ctx, call)
	if err == nil && out.ExitCode != 0 {
		return "", fmt.Errorf("the trial's function exited with code %d: %s", out.ExitCode, bytes.TrimSpace(out.Stderr))
	}
	return string(out.Stdout), err
}

// Reaches reports whether a pod of the namespace is let in by the runner, or the wrapper, at a HOST:PORT.
func (t Trial) Reaches(ctx context.Context, wrapperImage, address string) (bool, error) {
	t.Settings.Network = true
	answer, err := t.call(ctx, wrapperImage, []string{bundle.WrapperPath, "reach", address}, "")
	return answer != "closed", err
}

// PodsReachEachOther tries that with two pods of the namespace. Below a NetworkPolicy that forbids it, this tests the policy.
func (t Trial) PodsReachEachOther(ctx context.Context, wrapperImage string) (bool, error) {
	spec, err := t.spec(wrapperImage, echoArgv)
	if err != nil {
		return false, err
	}
	pods, err := t.Pool.Function(spec, "", pool.Policy{Disposable: true}).Warm(ctx, 1)
	if err != nil {
		return false, err
	}
	// The pod answers before its status has its address.
	target := pods[0]
	err = wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		target, err = t.Pool.Client().Pods(pods[0].Namespace).Get(ctx, pods[0].Name, metav1.GetOptions{})
		return err == nil && target.Status.PodIP != "", err
	})
	if err != nil {
		return false, err
	}
	return t.Reaches(ctx, wrapperImage, net.JoinHostPort(target.Status.PodIP, strconv.Itoa(spec.Port())))
}

// ErrNoAdmission means that the time ran out in AwaitAdmission.
var ErrNoAdmission = errors.New("admission did not begin to work in time")

// AwaitAdmission sits out the seconds in which the API server does not know the
// configuration yet, or its connections are refused.
func (t Trial) AwaitAdmission(ctx context.Context, wrapperImage string) error {
	// Another webhook may have changed the image's registry.
	_, _, digest := image.Split(wrapperImage)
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
