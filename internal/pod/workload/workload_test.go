package workload_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/workload"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

func TestParseName(t *testing.T) {
	for text, want := range map[string]string{
		"a": "pod/a", "po/a": "pod/a", "Deployments.v1.apps/a": "deployment/a", "sts/a": "statefulset/a", "job.batch/a": "job/a",
		"svc/a": "service/a", "deploy.batch/a": "", "r.test/fn": "", "fn:v1": "", "deploy/": "", "": "",
	} {
		if got, ok := workload.ParseName(text); ok != (want != "") || (ok && got.String() != want) {
			t.Errorf("%q gives %s, want %q", text, got, want)
		}
	}
}

func TestAwaitRollout(t *testing.T) {
	rolledOut := appsv1.DeploymentStatus{UpdatedReplicas: 1, AvailableReplicas: 1}
	refused := appsv1.DeploymentStatus{Conditions: []appsv1.DeploymentCondition{
		{Type: appsv1.DeploymentReplicaFailure, Reason: "FailedCreate", Message: "no"},
	}}
	for name, c := range map[string]struct {
		status appsv1.DeploymentStatus
		// images has one for each pod. One that begins with "bad" cannot be pulled.
		wanted string
		images []string
		want   string
	}{
		"ready":                    {rolledOut, "new", []string{"new"}, ""},
		"an old pod stays":         {rolledOut, "new", []string{"new", "old"}, "did not roll out in time: its pods are not ready"},
		"refused":                  {refused, "new", nil, "the pods of deployment/d are refused: no"},
		"a new pod is broken":      {appsv1.DeploymentStatus{}, "bad", []string{"bad"}, "pod n/p0 cannot start"},
		"an earlier one is broken": {appsv1.DeploymentStatus{}, "new", []string{"bad"}, "did not roll out in time: pod n/p0"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				labels := map[string]string{"app": "d"}
				deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "n", Name: "d"}, Status: c.status}
				deployment.Spec.Selector = &metav1.LabelSelector{MatchLabels: labels}
				deployment.Spec.Template.Spec.Containers = []corev1.Container{{Image: c.wanted}}
				cluster := fake.NewClientset(deployment)
				for i, image := range c.images {
					pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "n", Name: fmt.Sprint("p", i), Labels: labels}}
					pod.Spec.Containers = []corev1.Container{{Image: image}}
					if image == "bad" {
						waiting := &corev1.ContainerStateWaiting{Reason: "ErrImagePull"}
						pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Waiting: waiting}}}
					}
					if err := cluster.Tracker().Add(pod); err != nil {
						t.Fatal(err)
					}
				}
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				client := workload.Client{Client: &kube.Client{CoreV1Interface: cluster.CoreV1(), Apps: cluster.AppsV1()}}
				err := client.AwaitRollout(ctx, "n", "d")
				isTimeout := strings.Contains(c.want, "in time")
				if (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) ||
					errors.Is(err, workload.ErrNotRolledOut) != isTimeout {
					t.Errorf("got %v, want %q", err, c.want)
				}
			})
		})
	}
}
