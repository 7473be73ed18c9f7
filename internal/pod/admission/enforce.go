package admission

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/plaintext"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// EnforceLabel is the namespace label that makes the webhook refuse an evaluator that has any Violations.
const EnforceLabel = "fnrunner.dev/enforce"

// Violations returns each reason why a finished pod does not count as isolated. They are its exemptions, less
// writable directories and what the cluster's template gives its image. The wrapper must be the webhook's own.
// If the template is needed and cannot be read, Violations returns the error and allows nothing that it might give.
func Violations(ctx context.Context, pod *corev1.Pod, in Inputs) ([]string, error) {
	found := slices.DeleteFunc(inspect(pod), func(f finding) bool { return f.isTolerated })
	var err error
	if len(found) > 0 && in.ClusterTemplate != nil {
		var allowed []finding
		allowed, err = allowedByTemplate(ctx, pod, in)
		found = slices.DeleteFunc(found, func(f finding) bool {
			return slices.ContainsFunc(allowed, func(a finding) bool { return a.what == f.what && a.evidence == f.evidence })
		})
	}
	var violations []string
	for _, f := range found {
		violations = append(violations, plaintext.Escape(f.what))
	}
	copier := podspec.InitContainer(pod, templating.CopyContainer)
	if !in.isWrapper(copier.Image) && !slices.Contains(violations, foreignWrapper) {
		violations = append(violations, fmt.Sprintf("the wrapper's image is %q, and not %s", copier.Image, in.Wrapper.Image))
	}
	for _, path := range in.UnknownFields {
		violations = append(violations, "the field "+plaintext.Escape(path)+notKnownHarmless)
	}
	return violations, err
}

// NotIsolated returns the error with which an enforcing namespace refuses a pod.
func NotIsolated(violations []string) error {
	return problem.Errorf(problem.NotIsolated, "this namespace admits only isolated functions (%s):\n  %s",
		EnforceLabel, strings.Join(violations, "\n  "))
}

// allowedByTemplate returns the findings about the two pods that the cluster's template alone gives for a pod's image:
// a pool's pod, which has the template over its defaults, and a bare labelled pod, which has it underneath.
func allowedByTemplate(ctx context.Context, pod *corev1.Pod, in Inputs) ([]finding, error) {
	cluster, _, err := in.ClusterTemplate(ctx)
	if err != nil || cluster.Source == "" {
		return nil, err
	}
	ref, err := image.Parse(podspec.Image(pod))
	if err != nil {
		return nil, err
	}
	// An overlay may select the image by its written name. The pod's author could have forged the annotation
	// with that name, so it counts only if the template's own rules lead from it to the image that runs.
	template := *cluster
	if written, ok := verifiedWrittenImage(pod, ref, cluster); ok {
		ref = written
	} else {
		template.OwnRewrites = nil
	}
	settings := podspec.Settings{Entrypoint: []string{"function"}}
	spec, _, err := podspec.Build(ref, podspec.Template{}.Over(&template), settings)
	if err != nil {
		return nil, err
	}
	labelled := new(corev1.Pod)
	labelled.Labels = map[string]string{templating.EvaluatorLabel: "true"}
	labelled.Spec.Containers = []corev1.Container{
		{Name: templating.FunctionContainer, Image: ref.String(), Command: settings.Entrypoint},
	}
	reference := Inputs{
		Wrapper:         Wrapper{Image: in.Wrapper.Image},
		ClusterTemplate: func(context.Context) (*podspec.Template, []string, error) { return &template, nil, nil },
	}
	var allowed []finding
	for _, bare := range []*corev1.Pod{spec.Pod(podspec.PodOptions{}), labelled} {
		admitted, err := Admit(ctx, bare, reference)
		if err != nil {
			return nil, err
		}
		allowed = append(allowed, inspect(admitted.Pod)...)
	}
	return allowed, nil
}

func verifiedWrittenImage(pod *corev1.Pod, running image.Ref, cluster *podspec.Template) (image.Ref, bool) {
	written, err := image.Parse(podspec.WrittenImage(pod))
	if err != nil {
		return written, false
	}
	rewritten, err := cluster.Rewrites().Apply(written)
	return written, err == nil && rewritten.Remote().Context().Name() == running.Remote().Context().Name()
}

// WouldRefuse returns why the cluster's allow-list or its namespace's isolation rule would refuse an existing pod today,
// or "" if neither would. It asks the webhook by a dry run of a copy. An error means that there was no clear answer.
func WouldRefuse(ctx context.Context, client corev1client.PodsGetter, pod *corev1.Pod) (string, error) {
	trial := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "trial-", Labels: pod.Labels, Annotations: pod.Annotations},
		Spec:       pod.Spec,
	}
	trial.Spec.EphemeralContainers = nil // No pod can be created with these.
	ctx, cancel := context.WithTimeout(ctx, kube.RequestLimit)
	defer cancel()
	_, err := client.Pods(pod.Namespace).Create(ctx, trial, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	// The API server consults quotas last, so a pod that exceeds one has passed every webhook.
	if err == nil || kube.IsQuotaExceeded(err) {
		return "", nil
	}
	cause, _ := apierrors.StatusCause(err, kube.ReasonCause)
	if reason := problem.Reason(cause.Message); reason == problem.NotIsolated || reason == problem.ImageNotAllowed {
		return kube.Explain(err).Error(), nil
	}
	return "", kube.Explain(err)
}
