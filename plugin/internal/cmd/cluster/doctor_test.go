//go:build unix

package cluster_test

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-fnrunner/fnrunner/internal/testcluster"
	"github.com/kubectl-fnrunner/fnrunner/test/transcript"
)

func TestDoctorWithoutAWebhook(t *testing.T) {
	o := newOperator(t)
	tr := transcript.New(t)
	// The trial's function is busybox, whose command line the plugin gives, so the registry is asked only for a digest.
	o.registry.Push("busybox:1.37", "cat")
	t.Setenv("FNRUNNER_IMAGE_REWRITE", "docker.io/library/busybox="+o.registry.Prefix()+"/busybox")

	tr.Add("an administrator", o.run("doctor"))
	tr.Add("a user with no permissions", o.run("doctor", "--as", "nobody"))
}

func TestDoctorWithAWebhook(t *testing.T) {
	o := newOperator(t)
	tr := transcript.New(t)
	o.apply("user", `{apiVersion: v1, kind: Pod, metadata: {name: early, namespace: NAMESPACE, labels: {fn.kpt.dev/evaluator: "true"}},
  spec: {nodeName: elsewhere, containers: [{name: function, image: c}]}}`)
	o.install()
	o.apply("user", `{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: tenant, namespace: NAMESPACE},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fnrunner-user}, subjects: [{kind: User, name: tenant}]}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: kpt-function-eval-pod-template, namespace: fnrunner-system}, data: {rewrites: a.test=b.test}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: lab, namespace: NAMESPACE}, spec: {selector: {matchLabels: {a: b}},
  template: {metadata: {labels: {a: b, fn.kpt.dev/evaluator: "true"}}, spec: {containers: [{name: c, image: c}]}}}}`)
	lab, err := o.Client.AppsV1().Deployments(o.Namespace).Get(t.Context(), "lab", metav1.GetOptions{})
	must(t, err)
	lab.Status.Conditions = []appsv1.DeploymentCondition{
		{Type: appsv1.DeploymentReplicaFailure, Status: corev1.ConditionTrue, Reason: "FailedCreate", Message: "a policy says no"},
	}
	_, err = o.Client.AppsV1().Deployments(o.Namespace).UpdateStatus(t.Context(), lab, metav1.UpdateOptions{})
	must(t, err)

	tr.Add("an administrator", o.run("doctor"))
	tr.Add("a tenant", o.run("doctor", "--as", "tenant", "-o", "yaml"))
	tr.Add("a user with no permissions", o.run("doctor", "--as", "nobody"))

	_, err = o.Client.AppsV1().Deployments(system).
		Patch(t.Context(), "fnrunner-webhook", types.MergePatchType, []byte(`{"spec": {"replicas": 0}}`), metav1.PatchOptions{})
	must(t, err)
	testcluster.Await(t, "the webhook to stop", func() bool {
		webhook, err := o.Client.AppsV1().Deployments(system).Get(t.Context(), "fnrunner-webhook", metav1.GetOptions{})
		return err == nil && webhook.Status.AvailableReplicas == 0
	})
	_, err = o.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().Patch(t.Context(), "fnrunner-webhook",
		types.JSONPatchType, []byte(`[{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]`), metav1.PatchOptions{})
	must(t, err)
	tr.Add("a webhook with no replica and no CA", o.run("doctor").Grep("(FAIL  (webhook|certificate)|round trip)"))
}

func TestDisconnectWithNoKeptConnection(t *testing.T) {
	t.Setenv("KUBECONFIG", "absent")
	t.Setenv("XDG_RUNTIME_DIR", t.TempDir())
	t.Setenv("TMPDIR", t.TempDir())
	equal(t, transcript.Run(t, "disconnect"), transcript.Outcome{Stderr: "No connection is kept for this context.\n"})
}
