//go:build unix

package cluster_test

import (
	"crypto/tls"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/cert"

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
	tr.Add("a misspelt namespace", o.run("doctor", "-n", "absent"))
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

	o.scale("fnrunner-webhook", 0)
	tr.Add("a webhook with no replica", o.run("doctor").Grep("^.{6}(webhook|certificate|round trip)"))
}

func TestPodsThatWouldBeRefusedToday(t *testing.T) {
	o := newOperator(t)
	tr := transcript.New(t)
	t.Setenv("KPT_IMAGE_PREFIX", o.registry.Prefix())
	for _, name := range []string{"plain", "online", "banned"} {
		o.registry.Push(name+":v1.0.0", "cat")
	}
	o.install()
	o.run("create", "plain:v1.0.0", "banned:v1.0.0")
	o.run("create", "online:v1.0.0", "--network")
	o.apply("user", `{apiVersion: v1, kind: Pod, metadata: {name: mine, namespace: NAMESPACE, labels: {fn.kpt.dev/evaluator: "true"}},
  spec: {containers: [{name: function, image: "`+o.registry.Prefix()+`/plain:v1.0.0", securityContext: {runAsUser: 0}}]}}`)
	const columns = "custom-columns=NAME:.metadata.name,ISOLATION:.status.evaluator.isolation"
	tr.Add("list", o.run("list", "-o", columns).Replace(" +", " "))
	tr.Add("prune before", o.run("prune"))

	label := []byte(`{"metadata": {"labels": {"fnrunner.dev/enforce": "isolated"}}}`)
	_, err := o.Client.CoreV1().Namespaces().Patch(t.Context(), o.Namespace, types.MergePatchType, label, metav1.PatchOptions{})
	must(t, err)
	o.install("--with-runner", "--allowed-images", o.registry.Prefix()+"/plain,"+o.registry.Prefix()+"/online")

	tr.Add("doctor", o.run("doctor").Grep("pod [a-z]+\\b.* would|the function|^.{6}(runner|round trip)"))
	tr.Add("prune", o.run("prune"))

	patch := writeFile(t, "patch.yaml", `{apiVersion: apps/v1, kind: Deployment, metadata: {name: fnrunner-webhook, namespace: fnrunner-system},
  spec: {template: {spec: {containers: [{name: webhook, args: [--allow-registry-network=127.0.0.0/8, --allowed-images=r.test/*]}]}}}}`)
	o.install("--allowed-images=", "--patch", patch)
	tr.Add("doctor with an allow-list from a patch", o.run("doctor").Grep("^.{6}webhook"))
}

func TestDoctorJudgesTheServedCertificate(t *testing.T) {
	o := newOperator(t)
	tr := transcript.New(t)
	o.install()
	configurations := o.Client.AdmissionregistrationV1().MutatingWebhookConfigurations()
	trusted, err := configurations.Get(t.Context(), "fnrunner-webhook", metav1.GetOptions{})
	must(t, err)
	// The webhook publishes its CA again within seconds, so stop it, and let a server of the test's answer for its pods.
	o.scale("fnrunner-webhook", 0)
	o.apply("test", `{apiVersion: v1, kind: Pod, metadata: {name: replica, namespace: fnrunner-system,
  labels: {app.kubernetes.io/name: fnrunner-webhook}}, spec: {containers: [{name: webhook, image: w, ports: [{name: https, containerPort: 9443}],
  securityContext: {allowPrivilegeEscalation: false, runAsNonRoot: true, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}}]}}`)
	testcluster.Await(t, "the pod", func() bool {
		pod, err := o.systemNode.Pods().Get(t.Context(), "replica", metav1.GetOptions{})
		return err == nil && pod.Status.Phase == corev1.PodRunning
	})
	serve := func(title, host string, lifetime time.Duration, isTrusted bool) {
		certificate, key, err := cert.GenerateSelfSignedCertKeyWithOptions(cert.SelfSignedCertKeyOptions{Host: host, MaxAge: lifetime})
		must(t, err)
		pair, err := tls.X509KeyPair(certificate, key)
		must(t, err)
		server := httptest.NewUnstartedServer(nil)
		server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
		server.StartTLS()
		defer server.Close()
		testcluster.Expose(t, system+":9443", server.Listener.Addr().String())
		// The bundle also holds the webhook's own CA, which is valid for a year.
		bundle := trusted.Webhooks[0].ClientConfig.CABundle
		if isTrusted {
			bundle = slices.Concat(bundle, certificate)
		}
		o.setCABundles(bundle)
		tr.Add(title, o.run("doctor").Grep("^.{6}certificate").Replace(`error: .*\n`, ""))
	}
	const host = "fnrunner-webhook.fnrunner-system.svc"
	serve("a good certificate", host, 100*24*time.Hour, true)
	serve("one that expires tomorrow", host, 25*time.Hour, true)
	serve("one for another name", "other.svc", 100*24*time.Hour, true)
	serve("one that the bundle lacks", host, 100*24*time.Hour, false)
}

func (o operator) setCABundles(bundle []byte) {
	client := o.Client.AdmissionregistrationV1()
	mutating, err := client.MutatingWebhookConfigurations().Get(o.Context(), "fnrunner-webhook", metav1.GetOptions{})
	must(o.T, err)
	for i := range mutating.Webhooks {
		mutating.Webhooks[i].ClientConfig.CABundle = bundle
	}
	_, err = client.MutatingWebhookConfigurations().Update(o.Context(), mutating, metav1.UpdateOptions{})
	must(o.T, err)
	validating, err := client.ValidatingWebhookConfigurations().Get(o.Context(), "fnrunner-webhook", metav1.GetOptions{})
	must(o.T, err)
	for i := range validating.Webhooks {
		validating.Webhooks[i].ClientConfig.CABundle = bundle
	}
	_, err = client.ValidatingWebhookConfigurations().Update(o.Context(), validating, metav1.UpdateOptions{})
	must(o.T, err)
}

func TestDisconnectWithNoKeptConnection(t *testing.T) {
	t.Setenv("KUBECONFIG", "absent")
	t.Setenv("XDG_RUNTIME_DIR", t.TempDir())
	t.Setenv("TMPDIR", t.TempDir())
	equal(t, transcript.Run(t, "disconnect"), transcript.Outcome{Stderr: "No connection is kept for this context.\n"})
}
