//go:build unix

package cluster_test

import (
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/cert"

	"github.com/kubectl-fnrunner/fnrunner/internal/image/bundle"
	"github.com/kubectl-fnrunner/fnrunner/internal/testcluster"
	"github.com/kubectl-fnrunner/fnrunner/test/transcript"
)

func TestInstallAndUninstall(t *testing.T) {
	o := newOperator(t)
	tr := transcript.New(t)
	o.registry.Push("same:v1.0.0", "cat")

	tr.Add("version before", o.run("version"))
	tr.Add("reuse before", o.run("install", "--reuse-flags"))
	tr.Add("install", o.install())
	tr.Add("version", o.run("version", "-o", "yaml"))
	tr.Add("create", o.run("create", o.registry.Prefix()+"/same:v1.0.0"))
	o.apply("operator", `
{apiVersion: v1, kind: ConfigMap, metadata: {name: kpt-function-eval-pod-template, namespace: fnrunner-system}, data: {rewrites: a.test=b.test}}
---
{apiVersion: v1, kind: Secret, metadata: {name: mine, namespace: fnrunner-system, labels: {app.kubernetes.io/part-of: fnrunner}}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: ci, namespace: NAMESPACE},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fnrunner-user}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: everywhere},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fnrunner-user}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: lab, namespace: NAMESPACE}, spec: {selector: {matchLabels: {a: b}},
  template: {metadata: {labels: {a: b, fn.kpt.dev/evaluator: "true"}}, spec: {containers: [{name: c, image: c}]}}}}`)

	certificate, key, err := cert.GenerateSelfSignedCertKey("other.svc", nil, nil)
	must(t, err)
	o.apply("operator", fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: issued, namespace: fnrunner-system},
  stringData: {tls.crt: %q, tls.key: %q}}`, certificate, key))
	tr.Add("a certificate for another name", o.tryInstall("--reuse-flags", "--webhook-tls-secret", "issued"))

	tr.Add("uninstall --dry-run", o.run("uninstall", "--dry-run"))
	equal(t, o.deployments(), map[string]int32{"fnrunner-webhook": 2})
	tr.Add("uninstall", o.run("uninstall"))
	equal(t, o.deployments(), map[string]int32{})
	testcluster.Await(t, "the function's pod to go", func() bool { return len(o.List()) == 0 })
	tr.Add("uninstall again", o.run("uninstall"))
}

func TestAnUpgradeDropsNoFlag(t *testing.T) {
	o := newOperator(t)
	tr := transcript.New(t)
	tlsServer := httptest.NewTLSServer(nil)
	defer tlsServer.Close()
	ca := writeFile(t, "ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: tlsServer.Certificate().Raw})))
	patch := writeFile(t, "three.yaml",
		"{apiVersion: apps/v1, kind: Deployment, metadata: {name: fnrunner-webhook, namespace: fnrunner-system}, spec: {replicas: 3}}")
	bindings := func() int {
		list, err := o.Client.RbacV1().RoleBindings(o.Namespace).List(t.Context(), metav1.ListOptions{})
		must(t, err)
		return len(list.Items)
	}
	o.install("--allowed-images", "r.test/*", "--patch", patch, "--pull-secrets-from", o.Namespace)
	must(t, os.Remove(patch))

	tr.Add("without the flags", o.tryInstall())
	o.install("--reuse-flags")
	equal(t, o.webhookArgs(), []string{"--allowed-images=r.test/*", "--allow-registry-network=127.0.0.0/8"})
	equal(t, o.deployments(), map[string]int32{"fnrunner-webhook": 3})
	equal(t, bindings(), 1)

	o.install("--allowed-images=", "--patch=", "--pull-secrets-from=")
	equal(t, o.webhookArgs(), []string{"--allow-registry-network=127.0.0.0/8"})
	equal(t, o.deployments(), map[string]int32{"fnrunner-webhook": 2})
	equal(t, bindings(), 0)

	printed := o.tryInstall("--dry-run", "--registry-ca-file", ca, "--allow-registry-network=127.0.0.0/8").Stdout
	equal(t, strings.Count(printed, "-----BEGIN CERTIFICATE-----"), 1)
	equal(t, strings.Count(printed, "- --registry-ca-file=/registry-ca/ca.crt"), 1)
}

func TestEachReleasedInstallationIsUpgraded(t *testing.T) {
	releases, err := filepath.Glob("../../../../test/compat/released/installed/*.yaml")
	must(t, err)
	equal(t, len(releases) >= 2, true)
	for _, release := range releases {
		t.Run(filepath.Base(release), func(t *testing.T) {
			o := newOperator(t)
			objects, err := os.ReadFile(release)
			must(t, err)
			o.apply("fnrunner", string(objects))

			o.install("--reuse-flags")

			equal(t, o.webhookArgs(), []string{"--allowed-images=10.200.0.1:5000/*", "--allow-registry-network=127.0.0.0/8"})
			equal(t, o.deployments(), map[string]int32{"fnrunner-webhook": 2, "fnrunner-server": 2})
		})
	}
}

func TestTheRunnerIsDeployedOnlyWhereStrangersCannotCallIt(t *testing.T) {
	o := newOperator(t)
	tr := transcript.New(t)
	nothing := map[string]int32{}
	alone := map[string]int32{"fnrunner-webhook": 2}
	withRunner := map[string]int32{"fnrunner-webhook": 2, "fnrunner-server": 2}

	o.setNetwork("open")
	tr.Add("on an open network", o.tryInstall("--with-runner", "--allow-registry-network=127.0.0.0/8"))
	equal(t, o.deployments(), nothing)

	o.setNetwork("closed")
	tr.Add("on a closed network", o.install("--with-runner"))
	tr.Add("doctor on a closed network", o.run("doctor").Grep(" runner  "))
	o.install()
	equal(t, o.deployments(), withRunner)

	o.setNetwork("open")
	tr.Add("doctor on an open network", o.run("doctor").Grep(" runner  "))
	tr.Add("an upgrade on an open network", o.tryInstall("--reuse-flags", "--allowed-images=r.test/*"))
	equal(t, o.deployments(), withRunner)
	equal(t, o.webhookArgs(), []string{"--allow-registry-network=127.0.0.0/8"})
	o.install("--allow-open-runner")
	tr.Add("doctor once that is accepted", o.run("doctor").Grep(" runner  "))

	certificates := writeFile(t, "tls.yaml", `{apiVersion: apps/v1, kind: Deployment, metadata: {name: fnrunner-server, namespace: fnrunner-system},
  spec: {template: {spec: {containers: [{name: runner, args: [--tls-client-ca-file=/tls/ca.crt]}]}}}}`)
	o.install("--allow-open-runner=false", "--patch", certificates)
	equal(t, o.deployments(), withRunner)

	o.scale("fnrunner-server", 0)
	tr.Add("doctor with no replica", o.run("doctor").Grep(" runner  "))

	o.apply("operator", `{apiVersion: v1, kind: PodTemplate, metadata: {name: base-pod-template, namespace: fnrunner-functions},
  template: {spec: {containers: [{name: function, image: mine}]}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: pull, namespace: fnrunner-functions}, stringData: {password: made-up}}`)
	tr.Add("without the runner", o.install("--with-runner=false", "--patch="))
	equal(t, o.deployments(), alone)
}

func TestAFailedInstallLeavesNoWebhookThatRefusesPods(t *testing.T) {
	o := newOperator(t)
	patch := writeFile(t, "patch.yaml", `{apiVersion: apps/v1, kind: Deployment, metadata: {name: fnrunner-webhook, namespace: fnrunner-system},
  spec: {template: {metadata: {labels: {crashes: "true"}}}}}`)

	transcript.New(t).Add("install", o.tryInstall("--patch", patch, "--timeout", "15s"))

	configurations, err := o.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().List(t.Context(), metav1.ListOptions{})
	must(t, err)
	equal(t, len(configurations.Items), 0)
}

func TestInstallChecksTheClusterBeforeItChangesIt(t *testing.T) {
	o := newOperator(t)
	tr := transcript.New(t)
	tr.Add("a missing pull secret", o.tryInstall("--image-pull-secret", "pull"))
	tr.Add("another architecture", o.tryInstall("--images", writeImages(t, "s390x")).Replace(runtime.GOARCH, "ARCH"))
	tr.Add("all that is missing", o.tryInstall("--pull-secrets-from", "gone", "--webhook-tls-secret", "issued", "-n", "absent"))
	invalid := writeFile(t, "patch.yaml", `{apiVersion: v1, kind: Service, metadata: {name: fnrunner-webhook, namespace: fnrunner-system},
  spec: {clusterIP: nonsense}}`)
	tr.Add("an object that the API server refuses", o.tryInstall("--patch", invalid).Replace(`is invalid: .*`, "is invalid"))
	o.systemNode.Substitute(bundle.WrapperPath, "echo broken >&2; exit 3")
	tr.Add("an image that does not run", o.tryInstall())

	ours := metav1.ListOptions{LabelSelector: "app.kubernetes.io/part-of"}
	installed, err := o.Client.RbacV1().ClusterRoles().List(t.Context(), ours)
	must(t, err)
	equal(t, len(installed.Items), 0)
	_, err = o.Client.CoreV1().Namespaces().Get(t.Context(), system, metav1.GetOptions{})
	equal(t, apierrors.IsNotFound(err), true)
}

func TestInstallOverwritesOnlyItsOwnInstallation(t *testing.T) {
	withoutRecord := regexp.MustCompile(`(?m)^  annotations:\n    fnrunner.dev/install-flags: .*\n`)
	for name, test := range map[string]struct {
		manager    string
		isRecorded bool
	}{
		"helm":                           {manager: "helm"},
		"kustomize or kpt":               {manager: "kubectl"},
		"printed manifests through Flux": {manager: "kustomize-controller", isRecorded: true},
	} {
		t.Run(name, func(t *testing.T) {
			o := newOperator(t)
			manifests := o.printManifests("--allowed-images=r.test/*")
			if !test.isRecorded {
				manifests = withoutRecord.ReplaceAllString(manifests, "")
			}
			o.apply(test.manager, manifests)

			equal(t, o.tryInstall("--allowed-images="), transcript.Outcome{Status: 1, Stderr: "error: this installation is managed by " +
				test.manager + ", whose settings would be lost; upgrade it the way it was made, or remove it that way first\n"})
			equal(t, o.webhookArgs(), []string{"--allowed-images=r.test/*"})
		})
	}
}

func TestAClearedFlagIsClearedAfterKubectlApply(t *testing.T) {
	o := newOperator(t)
	o.apply("kubectl", o.printManifests("--allowed-images=r.test/*", "--env=A=b"))

	o.install("--allowed-images=", "--env=")

	webhook, err := o.Client.AppsV1().Deployments(system).Get(t.Context(), "fnrunner-webhook", metav1.GetOptions{})
	must(t, err)
	equal(t, o.webhookArgs(), []string{"--allow-registry-network=127.0.0.0/8"})
	equal(t, len(webhook.Spec.Template.Spec.Containers[0].Env), 2)

	const edit = `[{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--allowed-images=r.test/mine"}]`
	_, err = o.Client.AppsV1().Deployments(system).
		Patch(t.Context(), "fnrunner-webhook", types.JSONPatchType, []byte(edit), metav1.PatchOptions{FieldManager: "kubectl-patch"})
	must(t, err)
	equal(t, o.tryInstall("--reuse-flags"), transcript.Outcome{Status: 1, Stderr: "error: deployment/fnrunner-webhook has " +
		"the argument --allowed-images=r.test/mine, which this install would drop; pass it too, or clear it with --allowed-images=\n"})
}

func TestInstallNamesALocalRegistryAsNodesAndPodsKnowIt(t *testing.T) {
	o := newOperator(t)
	host := o.registry.Listener.Addr().String()
	o.apply("kind", `{apiVersion: v1, kind: ConfigMap, metadata: {name: local-registry-hosting, namespace: kube-public},
  data: {localRegistryHosting.v1: "{host: '`+host+`', hostFromContainerRuntime: 'nodes.test:5000', hostFromClusterNetwork: '`+host+`'}"}}`)

	o.install()

	equal(t, o.webhookArgs(), []string{
		"--allow-registry-network=127.0.0.0/8",
		"--registry-mirror=" + host + "=http://" + host,
		"--registry-mirror=nodes.test:5000=http://" + host,
	})
	equal(t, o.run("doctor").Grep("admission").Stdout,
		"ok    admission    a new pod gets nodes.test:5000/fn/fnrunner-wrapper:VERSION@DIGEST\n")
}

func TestInstallWithoutACluster(t *testing.T) {
	t.Setenv("KUBECONFIG", "absent")
	tr := transcript.New(t)
	registry := testcluster.NewRegistry(t)
	images := writeImages(t, "amd64")
	install := func(flags string) transcript.Outcome {
		return transcript.Run(t, append([]string{"install", "--images", images}, strings.Fields(flags)...)...)
	}
	tr.Add("--push-only", install("--push-only --registry "+registry.Prefix()))
	for _, flags := range []string{
		"--registry https://Example/x --registry-mirror x --allow-registry-network x --env x --patch absent",
		"--registry r.test --images absent --dry-run",
		"--registry r.test --webhook-port 80",
		"--registry r.test --host-network",
		"--registry r.test --dry-run -o json",
		"--registry r.test",
	} {
		tr.Add(flags, install(flags))
	}
	const options = "--registry r.test --dry-run --with-runner --image-pull-secret pull --host-network --webhook-port 9443 " +
		"--webhook-tls-secret issued --cloud-credentials --env A=$(B) --plain-http r.test"
	tr.Add(options, install(options).Grep(`(- --|hostNetwork|secretName|name: pull|\$\$|privileged)`))
	tr.Add("uninstall --timeout 0", transcript.Run(t, "uninstall", "--timeout", "0"))
	tr.Add("version", transcript.Run(t, "version"))
}
