package admission_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/testcluster"
)

func TestMain(m *testing.M) { testcluster.Main(m) }

// A registry holds images by name.
type registry map[string]image.Config

func (r registry) Resolve(_ context.Context, request image.Request) (image.Config, error) {
	config, ok := r[request.Image.String()]
	if !ok {
		return config, errors.New("no such image")
	}
	return config, nil
}

func TestAPodAdmittedLocallyIsTheWebhooks(t *testing.T) {
	images := admission.Registries{Resolver: registry{
		functionImage: {Digest: digest, Cmd: []string{"fn"}, Architectures: []string{"amd64", "arm64"}},
		"wrapper":     {Architectures: []string{"arm64"}},
	}}
	pod := built(podspec.Settings{Writable: []string{"/cache"}}).Pod(podspec.PodOptions{})
	webhook := admission.Inputs{Wrapper: admission.Wrapper{Image: "wrapper", Architectures: []string{"arm64"}}, LookUp: images.LookUp}
	want := must(admit(t, pod, webhook)).Pod
	equal(t, must(admission.AdmitLocally(t.Context(), pod, admission.Wrapper{Image: "wrapper"}, images)), want)

	// Only the wrapper's image may be unreadable.
	equal(t, must(admission.AdmitLocally(t.Context(), pod, admission.Wrapper{Image: "on-nodes"}, images)).Spec.Affinity, nil)
	_, err := admission.AdmitLocally(t.Context(), pod, webhook.Wrapper, admission.Registries{Resolver: registry{}})
	equal(t, errorText(err), "no such image")
}

func TestAPodWithItsArgvNeedsNoLookup(t *testing.T) {
	spec := built(podspec.Settings{})
	pod := spec.Pod(podspec.PodOptions{})
	in := inputs()
	want := must(admit(t, pod, in)).Pod
	prepared := must(admission.WithArgv(t.Context(), pod, must(in.LookUp(t.Context(), pod))))
	in.LookUp = nil
	got := must(admit(t, prepared, in)).Pod
	equal(t, got.Spec.Containers, want.Spec.Containers)
	equal(t, got.Spec.Affinity, want.Spec.Affinity)
	equal(t, spec.HasArgv(got), true)
}

func TestPullSecretsThatCannotBeUsedAreSkipped(t *testing.T) {
	client, namespace := testcluster.Namespace(t)
	for _, user := range []string{"first", "second"} {
		must(client.CoreV1().Secrets(namespace).Create(t.Context(), &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: user},
			Type:       corev1.SecretTypeDockerConfigJson,
			StringData: map[string]string{
				corev1.DockerConfigJsonKey: fmt.Sprintf(`{"auths": {"r.example": {"username": %q, "password": "p"}}}`, user),
			},
		}, metav1.CreateOptions{}))
	}
	secrets := []corev1.LocalObjectReference{{Name: "second"}, {Name: "absent"}, {Name: "first"}}
	credentials, err := admission.PullCredentials(t.Context(), client.CoreV1(), namespace, secrets)
	equal(t, len(credentials), 2)
	equal(t, errorText(err), `the pull secret "absent": secrets "absent" not found`)
}

type closedRegistry struct{}

func (closedRegistry) Resolve(context.Context, image.Request) (image.Config, error) {
	return image.Config{}, problem.New(problem.ImageDenied, "it is private")
}

func TestARefusalNamesEachPullSecretThatWasNotTried(t *testing.T) {
	client, namespace := testcluster.Namespace(t)
	core := client.CoreV1()
	must(core.Secrets(namespace).Create(t.Context(), parse[corev1.Secret]("metadata: {name: opaque}"), metav1.CreateOptions{}))
	for _, name := range []string{"absent", "opaque"} {
		account := parse[corev1.ServiceAccount](fmt.Sprintf("{metadata: {name: %s}, imagePullSecrets: [{name: %[1]s}]}", name))
		must(core.ServiceAccounts(namespace).Create(t.Context(), account, metav1.CreateOptions{}))
	}
	const notTried = "it is private; some pull secrets were not tried: "
	const absent = `the pull secret "absent": secrets "absent" not found`
	const opaque = `the pull secret "opaque": its type is not kubernetes.io/dockerconfigjson`
	for spec, want := range map[string]string{
		"serviceAccountName: absent":                                     notTried + absent,
		"serviceAccountName: opaque":                                     notTried + opaque,
		"serviceAccountName: opaque, imagePullSecrets: [{name: absent}]": notTried + absent + "\n" + opaque,
		"": "it is private; for a private image, add a pull secret to the pod or to its ServiceAccount",
	} {
		pod := labelled("{containers: [{name: function, image: i}], " + spec + "}")
		_, err := admission.Registries{Resolver: closedRegistry{}, Core: core, Namespace: namespace}.LookUp(t.Context(), pod)
		equal(t, errorText(err), want)
	}
}
