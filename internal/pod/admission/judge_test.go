package admission_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

func TestExemptions(t *testing.T) {
	for name, c := range map[string]struct {
		pod, container string
		want           []string
	}{
		"the defaults":     {},
		"the image's user": {pod: "securityContext: {runAsNonRoot: false}", want: []string{"the function may run as root"}},
		"uid 0":            {container: "securityContext: {runAsUser: 0}", want: []string{"the function may run as root"}},
		"another uid":      {container: "securityContext: {runAsUser: 1, runAsNonRoot: false}"},
		"privileged": {
			container: "securityContext: {privileged: true, capabilities: {add: [CHOWN]}, readOnlyRootFilesystem: false}",
			want: []string{
				"the function is privileged",
				"the function has the capability CHOWN",
				"the function may gain privileges",
				"the root is writable, and is not reset",
			},
		},
		"shared namespaces": {
			pod: "hostNetwork: true, hostPID: true, hostIPC: true, shareProcessNamespace: true",
			want: []string{
				"the pod shares its node's network",
				"the pod shares its node's processes",
				"the pod shares its node's IPC",
				"the function sees the other containers",
			},
		},
		"the wrapper's variables": {
			container: "env: [{name: FNRUNNER_NO_NETWORK, value: 'false'}, {name: FNRUNNER_CONCURRENCY, value: '0'}]",
			want:      []string{"the function has the network", "calls run side by side"},
		},
		"a declared port":           {container: "ports: [{containerPort: 9446}]", want: []string{"anything that reaches the pod can call it"}},
		"a declared port and token": {container: "ports: [{containerPort: 9446}], env: [{name: FNRUNNER_TOKEN, value: t}]"},
		"a named ServiceAccount": {
			pod:       "serviceAccountName: reader, volumes: [{name: kube-api-access-x, projected: {}}]",
			container: "volumeMounts: [{name: kube-api-access-x, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}]",
			want:      []string{"the function has the token of the ServiceAccount reader"},
		},
		"the default ServiceAccount, on request": {
			pod:  "automountServiceAccountToken: true",
			want: []string{"the function has the token of the ServiceAccount default"},
		},
		"volumes": {
			pod:       "volumes: [{name: s, secret: {secretName: key}}, {name: d, emptyDir: {}}]",
			container: "volumeMounts: [{name: s, mountPath: /s}, {name: d, mountPath: /d}]",
			want:      []string{"the function has the Secret key at /s", "the function has the volume d at /d, which is not reset"},
		},
		"Secrets in variables": {
			container: "env: [{name: A, valueFrom: {secretKeyRef: {name: a, key: k}}}], envFrom: [{secretRef: {name: b}}]",
			want:      []string{"the function has the Secret a in $A", "the function has the Secret b in its environment"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			pod := labelled("{containers: [{name: c, image: i, " + c.container + "}], " + c.pod + "}")
			var want []admission.Exemption
			for _, what := range c.want {
				want = append(want, admission.Exemption{What: what, By: "the pod's author"})
			}
			equal(t, admission.Judge(must(admit(t, pod, inputs())).Pod).Exemptions, want)
		})
	}
}

func TestAnExemptionNamesItsSource(t *testing.T) {
	overlays, _, err := templating.ParseOverlays("o", []byte("hostPID: true"))
	pod := built(podspec.Settings{
		Overlays:      must(overlays, err),
		OverlaySource: "my overlay",
		Service:       true,
		Writable:      []string{"/cache"},
	}).Pod(podspec.PodOptions{})
	equal(t, admission.Judge(pod).Exemptions, []admission.Exemption{
		{What: "the pod shares its node's processes", By: "my overlay"},
		{What: "anything that reaches the pod can call it", By: "flags"},
		{What: "the function can write to /cache, which is reset", By: "flags"},
	})
	equal(t, admission.Grants(pod),
		[]string{"the pod shares its node's processes", "the function can write to /cache, which is reset"})
}

func TestAPodThatChangedAfterAdmissionIsRefused(t *testing.T) {
	for name, c := range map[string]struct {
		change       func(pod *corev1.Pod)
		want         string
		wantIsMissed bool
	}{
		"no change": {change: func(*corev1.Pod) {}},
		"the copy container is gone": {
			change: func(pod *corev1.Pod) { pod.Spec.InitContainers = nil },
			want: "another webhook changed the pod after fnrunner's, or that webhook was not called: " +
				"the pod breaks the function contract:\n  point 3: spec.initContainers: there is no init container copy-wrapper-server",
			wantIsMissed: true,
		},
		"a volume is added": {
			change: func(pod *corev1.Pod) {
				fn := templating.Function(pod)
				fn.VolumeMounts = append(fn.VolumeMounts, corev1.VolumeMount{Name: "agent", MountPath: "/agent"})
			},
			want: "another webhook mounted /agent after fnrunner's, and the wrapper would reset that mount after each call; " +
				"list it in the variable FNRUNNER_KEEP_MOUNTS",
		},
	} {
		t.Run(name, func(t *testing.T) {
			pod := must(admit(t, labelled("{containers: [{name: c, image: i}]}"), inputs())).Pod
			c.change(pod)
			equal(t, errorText(admission.Judge(pod).Refusal), c.want)
			equal(t, admission.MissedWebhook(pod), c.wantIsMissed)
		})
	}
}

func TestAnUnlistedMountIsLeftToTheCreatorOfAPrebuiltPod(t *testing.T) {
	for wrapperImage, wantIsAdmitted := range map[string]bool{"wrapper": true, "": false} {
		pod := must(admit(t, built(podspec.Settings{WrapperImage: wrapperImage}).Pod(podspec.PodOptions{}), inputs())).Pod
		pod = edited(pod, onFunction("volumeMounts: [{name: agent, mountPath: /agent}]"))
		equal(t, admission.Validate(pod, inputs()) == nil, wantIsAdmitted)
		equal(t, must(admission.Violations(t.Context(), pod, inputs())),
			[]string{"the function has the volume agent at /agent, which is not reset"})

		pod.Spec.InitContainers = nil
		equal(t, admission.Validate(pod, inputs()) == nil, false)
	}
}
