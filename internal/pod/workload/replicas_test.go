package workload_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/workload"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// object returns the YAML of an object in the namespace "ci", with the label app=a.
func object(apiVersion, kind, name, rest string) string {
	const format = "apiVersion: %s\nkind: %s\nmetadata: {namespace: ci, name: %s, labels: {app: a}}\n%s"
	return fmt.Sprintf(format, apiVersion, kind, name, rest)
}

func clientOf(t *testing.T, manifests ...string) (workload.Client, *fake.Clientset) {
	t.Helper()
	var objects []runtime.Object
	for _, manifest := range manifests {
		decoded, _, err := scheme.Codecs.UniversalDeserializer().Decode([]byte(manifest), nil, nil)
		if err != nil {
			t.Fatal(err)
		}
		objects = append(objects, decoded)
	}
	cluster := fake.NewClientset(objects...)
	client := &kube.Client{CoreV1Interface: cluster.CoreV1(), Apps: cluster.AppsV1(), Batch: cluster.BatchV1()}
	return workload.Client{Client: client}, cluster
}

func TestReplicas(t *testing.T) {
	const selects = "spec: {selector: {matchLabels: {app: a}}}"
	const noPods = " has no pods; scale it up, or see `kubectl describe "
	live := object("v1", "Pod", "live", "")
	ended := object("v1", "Pod", "ended", "status: {phase: Succeeded}")
	terminating := strings.Replace(object("v1", "Pod", "old", ""), "name:", `deletionTimestamp: "2030-01-01T00:00:00Z", name:`, 1)
	refused := object("v1", "Event", "e", "reason: FailedCreate\nmessage: denied")
	service := object("v1", "Service", "w", "spec: {selector: {app: a}}")
	for name, c := range map[string]struct {
		name    string
		objects []string
		want    string
		waits   time.Duration
	}{
		"a pod":         {name: "live", objects: []string{live, ended}, want: "live"},
		"a Deployment":  {name: "deploy/w", objects: []string{object("apps/v1", "Deployment", "w", selects), live, ended}, want: "live"},
		"a StatefulSet": {name: "sts/w", objects: []string{object("apps/v1", "StatefulSet", "w", selects), live}, want: "live"},
		"a DaemonSet":   {name: "ds/w", objects: []string{object("apps/v1", "DaemonSet", "w", selects), live}, want: "live"},
		"a Job":         {name: "job/w", objects: []string{object("batch/v1", "Job", "w", selects), live}, want: "live"},
		"a Service":     {name: "svc/w", objects: []string{service, live, terminating}, want: "live"},
		"a Service with no selector": {
			name: "svc/w", objects: []string{object("v1", "Service", "w", ""), live},
			want: "service/w has no selector, and so no pods; name a pod or a workload",
		},
		"a Service with no pods": {name: "svc/w", objects: []string{service}, want: "service/w" + noPods + "service/w -n ci`"},
		"a Service whose last pod is being replaced": {
			name: "svc/w", objects: []string{service, terminating}, want: "service/w" + noPods + "service/w -n ci`", waits: time.Minute,
		},
		"a Deployment that is scaled to zero": {
			name: "deploy/w", objects: []string{object("apps/v1", "Deployment", "w", "spec: {replicas: 0, selector: {matchLabels: {app: a}}}")},
			want: "deployment/w" + noPods + "deployment/w -n ci`",
		},
		"a Deployment whose controller is slow": {
			name: "deploy/w", objects: []string{object("apps/v1", "Deployment", "w", selects)},
			want: "deployment/w" + noPods + "deployment/w -n ci`", waits: time.Minute,
		},
		"a StatefulSet whose pods are refused": {
			name: "sts/w", objects: []string{object("apps/v1", "StatefulSet", "w", selects), refused},
			want: "the pods of statefulset/w are refused: denied",
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client, _ := clientOf(t, c.objects...)
				parsed, _ := workload.ParseName(c.name)
				begun := time.Now()
				pods, err := client.Replicas(t.Context(), "ci", parsed)
				var got []string
				for _, pod := range pods {
					got = append(got, pod.Name)
				}
				if err != nil {
					got = append(got, err.Error())
				}
				if waited := time.Since(begun).Round(time.Second); !cmp.Equal(got, []string{c.want}) || waited != c.waits {
					t.Errorf("got %q after %s, want %q after %s", got, waited, c.want, c.waits)
				}
			})
		})
	}
}

func TestRefusalsAreThoseOfEvaluatorsThatLackPods(t *testing.T) {
	const labelled = `template: {metadata: {labels: {fn.kpt.dev/evaluator: "true"}}}`
	const failure = "\nstatus: {conditions: [{type: ReplicaFailure, reason: FailedCreate, message: no quota}]}"
	client, cluster := clientOf(t,
		object("apps/v1", "Deployment", "refused", "spec: {"+labelled+"}"+failure),
		object("apps/v1", "Deployment", "slow", "spec: {"+labelled+"}"),
		object("apps/v1", "Deployment", "no-evaluator", failure),
		object("apps/v1", "StatefulSet", "refused", "spec: {"+labelled+"}"),
		object("apps/v1", "StatefulSet", "recovered", "spec: {"+labelled+"}\nstatus: {replicas: 1}"),
		object("apps/v1", "DaemonSet", "hidden", "spec: {"+labelled+"}"),
		object("batch/v1", "Job", "done", "spec: {"+labelled+"}\nstatus: {succeeded: 1}"),
		object("batch/v1", "CronJob", "nightly", "spec: {jobTemplate: {spec: {"+labelled+"}}}"),
		object("v1", "Event", "e", "reason: FailedCreate\nmessage: denied"),
	)
	cluster.PrependReactor("list", "daemonsets", func(action clienttesting.Action) (bool, runtime.Object, error) {
		return true, nil, apierrors.NewForbidden(action.GetResource().GroupResource(), "", errors.New("no permission"))
	})
	refusals, err := client.Refusals(t.Context(), "ci")
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, refusal := range refusals {
		got = append(got, refusal.Error())
	}
	want := []string{"the pods of deployment/refused are refused: no quota", "the pods of statefulset/refused are refused: denied"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
