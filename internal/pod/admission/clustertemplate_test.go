package admission_test

import (
	"context"
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// Laying a template under a pod must give what admitting the pod that has both gives.
func TestTheAuthorWinsOverTheClusterTemplate(t *testing.T) {
	for name, c := range map[string]struct{ template, own, want string }{
		"maps are filled key by key": {
			template: `{nodeSelector: {a/b: cluster, c: cluster}}`,
			own:      `{nodeSelector: {c: own}, containers: [{name: c, image: i}]}`,
			want:     `{nodeSelector: {a/b: cluster, c: own}, containers: [{name: c, image: i}]}`,
		},
		"a probe, a variable and a volume are taken whole": {
			template: `{volumes: [{name: v, emptyDir: {}}], containers: [{name: function, env: [{name: A, value: x}], readinessProbe: {grpc: {port: 1}, periodSeconds: 9}}]}`,
			own:      `{volumes: [{name: v, secret: {}}], containers: [{name: c, image: i, env: [{name: A}], readinessProbe: {exec: {}}}]}`,
			want:     `{volumes: [{name: v, secret: {}}], containers: [{name: c, image: i, env: [{name: A}], readinessProbe: {exec: {}}}]}`,
		},
		"the pod's uid is not overridden, and root may start": {
			template: `{securityContext: {runAsNonRoot: true, fsGroup: 3}, containers: [{name: function, securityContext: {runAsUser: 5}}]}`,
			own:      `{securityContext: {runAsUser: 0}, containers: [{name: c, image: i}]}`,
			want:     `{securityContext: {runAsUser: 0, runAsNonRoot: true, fsGroup: 3}, containers: [{name: c, image: i, securityContext: {runAsNonRoot: false}}]}`,
		},
		"an author who allows root gets the image's user": {
			template: `{containers: [{name: function, securityContext: {runAsUser: 5}}]}`,
			own:      `{containers: [{name: c, image: i, securityContext: {runAsNonRoot: false}}]}`,
			want:     `{containers: [{name: c, image: i, securityContext: {runAsNonRoot: false}}]}`,
		},
		"a limit rises to the author's request": {
			template: `{containers: [{name: function, resources: {limits: {memory: 1Gi}}}]}`,
			own:      `{containers: [{name: c, image: i, resources: {requests: {memory: 2Gi}}}]}`,
			want:     `{containers: [{name: c, image: i, resources: {requests: {memory: 2Gi}, limits: {memory: 2Gi}}}]}`,
		},
		"the argv is never a default, and a sidecar is native": {
			template: `{containers: [{name: function, command: [/wrapper-server-tools/wrapper-server], args: [--port, "1"]}, {name: s, image: s}]}`,
			own:      `{containers: [{name: c, image: i}]}`,
			want:     `{initContainers: [{name: s, image: s, restartPolicy: Always}], containers: [{name: c, image: i}]}`,
		},
		"the author's container stands in for a sidecar": {
			template: `{containers: [{name: function}, {name: s, image: cluster}]}`,
			own:      `{containers: [{name: function, image: i}, {name: s, image: own}]}`,
			want:     `{containers: [{name: function, image: i}, {name: s, image: own}]}`,
		},
		"a priority class clears what the API server derived": {
			template: `{priorityClassName: high}`,
			own:      `{priority: 0, preemptionPolicy: PreemptLowerPriority, containers: [{name: c, image: i}]}`,
			want:     `{priorityClassName: high, containers: [{name: c, image: i}]}`,
		},
		"the author's priority class keeps it": {
			template: `{priorityClassName: high}`,
			own:      `{priorityClassName: low, priority: 1, containers: [{name: c, image: i}]}`,
			want:     `{priorityClassName: low, priority: 1, containers: [{name: c, image: i}]}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			in := withClusterTemplate(inputs(), map[string]string{"template": "spec: " + c.template})
			equal(t, must(admit(t, labelled(c.own), in)).Pod.Spec, must(admit(t, labelled(c.want), inputs())).Pod.Spec)
		})
	}
}

func TestTheClusterTemplateRewritesTheImage(t *testing.T) {
	in := withClusterTemplate(inputs(), map[string]string{
		"rewrites": "public.example=mirror.example",
		"overlays": "{images: [mirror.example/fn], schedulerName: mirrored}",
	})
	pod := must(admit(t, labelled("{containers: [{name: c, image: public.example/fn:v1}]}"), in)).Pod
	equal(t, []string{podspec.Image(pod), podspec.WrittenImage(pod), pod.Spec.SchedulerName},
		[]string{"mirror.example/fn:v1@" + digest, "public.example/fn:v1", "mirrored"})
	equal(t, podspec.Origins(pod)[:2], []podspec.Origin{
		{Source: "configmap/system/template", Fields: []string{"spec.schedulerName"}},
		{Source: "rewrite rule", Fields: []string{"spec.containers[c].image"}},
	})
}

func TestWhichPodsNeedTheClusterTemplate(t *testing.T) {
	const spec = `{containers: [{name: function, image: i}]}`
	given := labelled(spec)
	given.Annotations = map[string]string{podspec.ClusterVersionAnnotation: podspec.NoClusterTemplate}
	for name, c := range map[string]struct {
		pod  *corev1.Pod
		want string
	}{
		"a labelled pod":          {pod: labelled(spec), want: "unreadable"},
		"a pool's pod without it": {pod: built(podspec.Settings{}).Pod(podspec.PodOptions{}), want: "unreadable"},
		"a pod that has it":       {pod: given},
		"a trial":                 {pod: labelled(`{containers: [{name: function, image: wrapper}]}`)},
		"Porch's pod":             {pod: parse[corev1.Pod](`{metadata: {labels: {fn.kpt.dev/image: x}}, spec: ` + spec + `}`)},
	} {
		t.Run(name, func(t *testing.T) {
			in := inputs()
			in.ClusterTemplate = func(context.Context) (*podspec.Template, []string, error) {
				return nil, nil, errors.New("unreadable")
			}
			_, err := admission.Admit(t.Context(), c.pod, in)
			equal(t, errorText(err), c.want)
		})
	}
}

func TestATemplateThatWouldBreakTheContractRefusesThePod(t *testing.T) {
	in := withClusterTemplate(inputs(), map[string]string{
		"overlays": "{initContainers: [{name: copy-wrapper-server, workingDir: /}]}",
	})
	pod := labelled(`{containers: [{name: c, image: i}]}`)
	equal(t, must(admit(t, pod, in)).Pod.Spec.InitContainers[0].WorkingDir, "/")

	in.ClusterTemplate = func(context.Context) (*podspec.Template, []string, error) {
		layers, _, err := templating.ParseOverlays("o", []byte("volumes: [{name: wrapper-server-tools, secret: {}}]"))
		return &podspec.Template{Source: "cluster", Layers: layers}, nil, err
	}
	_, err := admission.Admit(t.Context(), pod, in)
	equal(t, errorText(err), "the defaults of cluster do not fit this pod: o: line 1: point 3: spec.volumes[0]: "+
		"the volume wrapper-server-tools is not an emptyDir; rename it; the wrapper needs that name")
}
