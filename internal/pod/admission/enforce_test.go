package admission_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/randfill"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/merge"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// edited returns a pod with a strategic merge patch of its spec applied, as a later webhook or a forger might leave it.
func edited(pod *corev1.Pod, patches ...string) *corev1.Pod {
	for _, patch := range patches {
		merged := must(merge.PodOver(pod, *parse[merge.Object]("spec: {" + patch + "}")))
		pod = parse[corev1.Pod](string(must(json.Marshal(merged))))
	}
	return pod
}

func onInit(fields string) string { return "initContainers: [{name: init, image: i, " + fields + "}]" }

const secretVolume = "volumes: [{name: s, secret: {secretName: key}}], "

// loosenings maps an edit of an isolated pod to a part of the violation that it must cause.
var loosenings = map[string]string{
	"runtimeClassName: nvidia":                                                                        "field runtimeClassName",
	"securityContext: {sysctls: [{name: a, value: b}]}":                                               "field sysctls",
	"securityContext: {seLinuxOptions: {type: spc_t}}":                                                "field seLinuxOptions",
	"containers: [{name: proxy, image: p}]":                                                           "reach the sidecar proxy",
	onFunction("securityContext: {seccompProfile: {type: Unconfined}}"):                               "seccomp",
	onFunction("securityContext: {appArmorProfile: {type: Unconfined}}"):                              "field appArmorProfile",
	onFunction("securityContext: {procMount: Unmasked}"):                                              "field procMount",
	onFunction("securityContext: {capabilities: {drop: [KILL]}}"):                                     "default capabilities",
	onFunction("resources: {limits: {example.com/gpu: 1}}"):                                           "example.com/gpu",
	onFunction("volumeDevices: [{name: d, devicePath: /d}]"):                                          "field volumeDevices",
	onFunction("livenessProbe: {exec: {command: [sh]}}"):                                              "livenessProbe runs a command",
	onFunction("lifecycle: {postStart: {exec: {command: [sh]}}}"):                                     "lifecycle runs a command",
	onFunction("envFrom: [{configMapRef: {name: c}}]"):                                                "in its environment",
	onFunction("env: [{name: A, valueFrom: {configMapKeyRef: {key: k}}}]"):                            "in $A",
	onFunction("env: [{name: FNRUNNER_CONCURRENCY, $patch: delete}]"):                                 "side by side",
	onFunction("env: [{name: FNRUNNER_TOKEN, value: $(EMPTY)}]"):                                      "setting FNRUNNER_TOKEN",
	onFunction("env: [{name: FNRUNNER_NEW, value: a}]"):                                               "setting FNRUNNER_NEW",
	onFunction(`env: [{name: FNRUNNER_KEEP_MOUNTS, value: '["/dev/shm"]'}]`):                          "/dev/shm stays",
	onFunction("volumeMounts: [{name: wrapper-server-tools, mountPath: /w}]"):                         "can replace its wrapper",
	onFunction("volumeMounts: [{name: fnrunner-dependencies, mountPath: /d}]"):                        "volume fnrunner-dependencies",
	onFunction("volumeMounts: [{name: wrapper-server-tools, mountPath: /r, readOnly: true}]"):         "can replace its wrapper",
	onFunction("volumeMounts: [{name: fnrunner-dependencies, mountPath: /d/e, readOnly: true}]"):      "at /d/e",
	onFunction("ports: [{containerPort: 1, hostPort: 1}]"):                                            "a port on its node",
	"securityContext: {seLinuxOptions: {level: 's0-s0:c0.c1023'}}":                                    "field seLinuxOptions",
	"initContainers: [{name: open, image: i, securityContext: {seccompProfile: {type: Unconfined}}}]": "open has seccomp turned off",
	onCopier("envFrom: [{secretRef: {name: s}}]"):                                                     "copy-wrapper-server has the Secret s",
	onCopier("image: other"):                                                                          "the wrapper",
	onCopier("command: [cp, -a, /a, /b]"):                                                             "the wrapper is not fnrunner's",
	onCopier("volumeMounts: [{name: s, mountPath: /wrapper-server}]"):                                 "the wrapper is not fnrunner's",
	onInit("volumeMounts: [{name: wrapper-server-tools, mountPath: /w}]"):                             "init can replace the wrapper",
	secretVolume + onInit("volumeMounts: [{name: s, mountPath: /s}]"):                                 "init has the Secret key",
	"initContainers: [{name: root, image: i, securityContext: {privileged: true}}]":                   "root is privileged",
	"initContainers: [{name: native, image: i, restartPolicy: Always}]":                               "reach the sidecar native",
	"volumes: [{name: kube-api-access-x, projected: {sources: [{secret: {}}]}}], automountServiceAccountToken: true, " +
		onFunction("volumeMounts: [{name: kube-api-access-x, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}]"): "kube-api-access-x",
}

var harmlessEdits = []string{
	"tolerations: [{key: a}], nodeSelector: {a: b}, priorityClassName: p, hostUsers: false",
	"securityContext: {fsGroup: 1, seLinuxOptions: {level: s0}, appArmorProfile: {type: RuntimeDefault}}",
	"volumes: [{name: unused, secret: {}}]",
	"initContainers: [{name: wait, image: i}]",
	onFunction("env: [{name: B, value: b}, {name: C, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]"),
	onFunction("workingDir: /w, resources: {limits: {cpu: 1}}, startupProbe: {grpc: {port: 1}}"),
}

func isolatedPods(t *testing.T) []*corev1.Pod {
	withDependencies := must(script.Policy{}.Shape(
		script.Environment{Runtime: must(script.ParseRuntime("python")), Dependencies: "pyyaml"}, podspec.Settings{}))
	var pods []*corev1.Pod
	for _, pod := range []*corev1.Pod{
		labelled("{containers: [{name: c, image: " + functionImage + "}]}"),
		built(withDependencies).Pod(podspec.PodOptions{}),
		built(podspec.Settings{Service: true, Token: true}).Pod(podspec.PodOptions{}),
		built(podspec.Settings{
			Writable: []string{"/cache"},
			Mounts:   []podspec.Mount{{Target: "/m"}, {Target: "/m/inner"}},
		}).Pod(podspec.PodOptions{}),
	} {
		pods = append(pods, must(admit(t, pod, inputs())).Pod)
	}
	return pods
}

func TestEachLooseningIsReportedAmongAnyOthers(t *testing.T) {
	pods := isolatedPods(t)
	edits := slices.Sorted(maps.Keys(loosenings))
	for seed := range 4 * len(edits) {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		pod := edited(pods[seed/len(edits)], harmlessEdits[random.IntN(len(harmlessEdits))], harmlessEdits[seed%len(harmlessEdits)])
		equal(t, must(admission.Violations(t.Context(), pod, inputs())), nil)

		chosen := []string{edits[seed%len(edits)], edits[random.IntN(len(edits))]}[:1+seed%2]
		violations := strings.Join(must(admission.Violations(t.Context(), edited(pod, chosen...), inputs())), "\n")
		for _, edit := range chosen {
			if !strings.Contains(violations, loosenings[edit]) {
				t.Errorf("seed %d: %q gives %q", seed, chosen, violations)
			}
		}
	}
}

// Each field of the API is given a random value. Only those listed here may leave the pod isolated.
func TestAFieldIsLoosenedUnlessItIsKnownToBeHarmless(t *testing.T) {
	harmless := strings.Fields(`Volumes RestartPolicy TerminationGracePeriodSeconds ActiveDeadlineSeconds DNSPolicy NodeSelector
		ServiceAccountName DeprecatedServiceAccount NodeName ImagePullSecrets Hostname Subdomain Affinity SchedulerName Tolerations
		HostAliases PriorityClassName Priority DNSConfig ReadinessGates EnableServiceLinks PreemptionPolicy Overhead OS HostUsers
		TopologySpreadConstraints SetHostnameAsFQDN SchedulingGates Resources HostnameOverride
		Name Image Command Args WorkingDir Ports ResizePolicy RestartPolicyRules TerminationMessagePath TerminationMessagePolicy
		ImagePullPolicy Stdin StdinOnce TTY`)
	base := isolatedPods(t)[0]
	filler := randfill.NewWithSeed(1).NilChance(0).NumElements(1, 1).Funcs(
		func(b *bool, _ randfill.Continue) { *b = true },
		func(s *string, c randfill.Continue) { *s = fmt.Sprint("s", c.Intn(1000)) },
		func(*corev1.PersistentVolumeClaimTemplate, randfill.Continue) {},
	)
	for _, part := range []func(*corev1.Pod) any{
		func(pod *corev1.Pod) any { return &pod.Spec },
		func(pod *corev1.Pod) any { return &pod.Spec.Containers[0] },
	} {
		for field := range reflect.TypeOf(part(base)).Elem().Fields() {
			pod := base.DeepCopy()
			filler.Fill(reflect.ValueOf(part(pod)).Elem().FieldByIndex(field.Index).Addr().Interface())
			if len(must(admission.Violations(t.Context(), pod, inputs()))) == 0 && !slices.Contains(harmless, field.Name) {
				t.Errorf("a random %s leaves the pod isolated", field.Name)
			}
		}
	}
}

func TestOnlyTheClusterTemplatesOwnSettingsAreAllowed(t *testing.T) {
	in := withClusterTemplate(inputs(), map[string]string{
		"rewrites": "public.example=mirror.example",
		"overlays": `
- runtimeClassName: gvisor
- {images: [public.example/trusted], containers: [{name: function, env: [{name: FNRUNNER_NO_NETWORK, value: "false"}]}]}`,
	})
	const network = "the function has the network"
	for name, c := range map[string]struct {
		image, edit, claimedImage string
		want                      []string
	}{
		"the template's value":     {image: "public.example/other"},
		"the overlay's image":      {image: "public.example/trusted"},
		"another value":            {image: "public.example/other", edit: "runtimeClassName: nvidia", want: []string{"the pod's field runtimeClassName is not known to be harmless"}},
		"another image":            {image: "public.example/other", edit: onFunction("env: [{name: FNRUNNER_NO_NETWORK}]"), want: []string{network}},
		"a claim to be that image": {image: "public.example/other", edit: onFunction("env: [{name: FNRUNNER_NO_NETWORK}]"), claimedImage: "public.example/trusted", want: []string{network}},
	} {
		t.Run(name, func(t *testing.T) {
			pod := edited(must(admit(t, labelled("{containers: [{name: c, image: "+c.image+"}]}"), in)).Pod, c.edit)
			if c.claimedImage != "" {
				pod.Annotations[podspec.ImageAnnotation] = c.claimedImage
			}
			equal(t, must(admission.Violations(t.Context(), pod, in)), c.want)
		})
	}

	pod := must(admit(t, labelled("{containers: [{name: c, image: i}]}"), in)).Pod
	in.ClusterTemplate = func(context.Context) (*podspec.Template, []string, error) { return nil, nil, errors.New("unreadable") }
	violations, err := admission.Violations(t.Context(), pod, in)
	equal(t, fmt.Sprint(len(violations), " ", err), "1 unreadable")
}

func TestTheAllowListCoversAContainerThatSuppliesCode(t *testing.T) {
	in := inputs()
	in.AllowedImages = must(image.ParseAllowlist([]string{"registry.example/*"}))
	for _, pod := range isolatedPods(t) {
		equal(t, admission.Validate(edited(pod, onInit("")), in), nil)
		err := admission.Validate(edited(pod, onInit("volumeMounts: [{name: fnrunner-dependencies, mountPath: /d}]")), in)
		equal(t, errors.Is(err, image.ErrNotAllowed), true)
	}
}
