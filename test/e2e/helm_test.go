package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"

	"github.com/kubectl-fnrunner/fnrunner/internal/image/bundle"
)

// tool returns a program in the directory that run.sh names in a variable.
func tool(variable, name string) string { return filepath.Join(os.Getenv(variable), name) }

func TestHelm(t *testing.T) {
	for version, postRenderer := range map[string]string{
		"HELM4": "--post-renderer fnrunner",
		"HELM3": "--post-renderer kubectl-fnrunner --post-renderer-args post-render",
	} {
		t.Run(version, func(t *testing.T) {
			u := parallelUser(t)
			u = u.with("HELM_DATA_HOME="+u.dir+"/helm data", "HELM_CACHE_HOME="+u.dir+"/cache", "HELM_NAMESPACE="+u.ns)
			u.must(os.CopyFS(u.dir+"/chart", os.DirFS(example("helm"))))
			u.write("chart/templates/hook.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: hook\n"+
				"  annotations: {helm.sh/hook: pre-install}\n")
			u.write("chart/templates/twice.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: twice\n"+
				"  labels:\n    a: first\n    a: last\n")
			if version == "HELM4" {
				u.fn("post-render", "--install-helm-plugin").ok("helm data/plugins/fnrunner")
			}
			command := func(args string) string {
				return tool(version, "helm") + " " + args + " " + postRenderer + " --post-renderer-args --pipeline=chart/pipeline"
			}
			helm := func(args string) result { return u.run(strings.Fields(command(args))...) }

			helm("template r chart").ok("owner: payments", "kind: PodDisruptionBudget", "helm.sh/hook: pre-install", "a: last",
				"# Source: shop/templates/hook.yaml").lacks("Kptfile").lacks("a: first").lacks("config.kubernetes.io")
			helm("install r chart").ok("STATUS: deployed")
			equal(u, u.kubectl("get", "deployment,pdb", "-o", "jsonpath={.items[*].metadata.name} {.items[0].metadata.labels.owner}"),
				"r-web r-web payments")
			u.kubectl("get", "configmap", "hook")

			const violation = "r-web needs at least 2 replicas"
			helm("upgrade r chart --set replicas=1 --post-renderer-args --log-file=log").fails()
			contains(u, u.read("log"), violation)
			u.run("script", "-qec", command("upgrade r chart --set replicas=1"), "/dev/null").fails(violation)
			equal(u, u.kubectl("get", "deployment", "r-web", "-o", "jsonpath={.spec.replicas}"), "2")
			helm("upgrade r chart --set replicas=3").ok("REVISION: 2")
			equal(u, u.kubectl("get", "deployment", "r-web", "-o", "jsonpath={.spec.replicas}"), "3")

			u.write("empty/Chart.yaml", u.read("chart/Chart.yaml"))
			u.sh(command("template r empty") + " --post-renderer-args --allow-empty").ok()
			if version == "HELM3" { // It writes the files, and gives the post-renderer no input.
				helm("template r chart --output-dir out").fails("there are no manifests on stdin")
			}
		})
	}
}

// eachHelm runs a test with the example chart in ./chart, and that Helm first on PATH.
func eachHelm(t *testing.T, test func(u *user)) {
	for _, version := range []string{"HELM3", "HELM4"} {
		t.Run(version, func(t *testing.T) {
			u := parallelUser(t)
			u = u.with("PATH="+os.Getenv(version)+":"+os.Getenv("PATH"), "HELM_NAMESPACE="+u.ns, "HELM_DATA_HOME="+u.dir+"/data",
				"HELM_CACHE_HOME="+u.dir+"/cache", "HELM_CONFIG_HOME="+u.dir+"/config")
			u.must(os.CopyFS(u.dir+"/chart", os.DirFS(example("helm"))))
			test(u)
		})
	}
}

func (u *user) sh(script string) result { return u.run("sh", "-ec", script) }

// forbidding is a Kptfile whose validator refuses any resource that is named "forbidden".
var forbidding = kptfile(`validators: [{image: 'starlark:v0.5.5', configMap: {source: ` +
	`'[fail("no " + r["kind"]) for r in ctx.resource_list["items"] if r["metadata"].get("name") == "forbidden"]'}}]`)

func TestNoChartSkipsItsPipeline(t *testing.T) {
	eachHelm(t, func(u *user) {
		u.fn("shim", "--install", "bin", "--helm").ok()
		helm := func(args string) result { return u.sh(`PATH=$PWD/bin:$PATH; helm ` + args) }
		u.sh("helm package chart -d repo; helm create plain; helm package plain -d repo; helm repo index repo").ok()
		repo := httptest.NewServer(http.FileServer(http.Dir(u.dir + "/repo")))
		defer repo.Close()
		archive := strings.TrimSpace(u.sh("ls repo/shop-*").stdout)

		for _, chart := range []string{"chart", archive, "shop --repo " + repo.URL} {
			helm("template r "+chart).ok("owner: payments", "kind: PodDisruptionBudget")
			equal(u, helm("-n x template r --set replicas=1 --debug "+chart).fails("needs at least 2 replicas").stdout, "")
			helm("install r " + chart).fails("`helm install` would skip the pipeline")
		}
		helm("--devel x template chart --set replicas=1").fails("needs at least 2 replicas")
		helm("--logtostderr template chart --set replicas=1").fails("needs at least 2 replicas")
		u.sh("mkdir linked; ln -s $PWD/bin/helm linked/helm; linked/helm template chart --set replicas=1").fails("needs at least 2")
		realHelm := strings.TrimSpace(u.sh("command -v helm").stdout)
		for _, variable := range []string{"", "HELM_DRIVER=configmap", "HELM_REGISTRY_CONFIG=registry.json"} {
			u.fn("shim", "--helm", "--", "sh", "-c", variable+` "$0" template chart`, realHelm).
				fails("would skip the pipelines").lacks("kind: Deployment")
			u.fn("shim", "--helm", "--", "sh", "-c", variable+" helm template plain").ok("kind: Deployment")
		}
		helm("upgrade -i r chart").fails("`helm upgrade` would skip")
		helm("template chart --output-dir out").fails("--output-dir` would skip")

		for _, args := range []string{
			"version", "template plain", "template shop --repo " + repo.URL + " --version 9", "template ./absent", "template",
			"template chart --help", "template chart --nonsense x", "template chart --set a", "install r plain --dry-run=x",
		} {
			got, want := helm(args), u.sh("helm "+args)
			equal(u, []string{got.stdout, got.stderr}, []string{want.stdout, want.stderr})
			equal(u, got.status, want.status)
		}

		u.write("chart/Chart.yaml", u.read("chart/Chart.yaml")+"dependencies: [{name: plain, version: 0.1.0, repository: 'file://../plain'}]\n")
		helm("template chart").fails("found in Chart.yaml, but missing in charts/ directory")
		helm("template chart --dependency-update --set plain.replicaCount=2").
			ok("kind: PodDisruptionBudget", "# Source: shop/charts/plain/")

		u.write("site/Chart.yaml", "{apiVersion: v2, name: site, version: 0.1.0, "+
			"dependencies: [{name: shop, alias: store, version: 0.1.0, repository: 'file://../chart'}]}")
		helm("template site --dependency-update --set store.replicas=1").fails("needs at least 2 replicas")
		helm("install r site").fails("would skip the pipeline")

		// This wrapper calls the first other helm on PATH, which is the shim again.
		u.write("wrapper/helm", "#!/bin/sh\nexec "+u.dir+"/bin/helm \"$@\"\n")
		wrapped := u.sh("chmod +x wrapper/helm; PATH=$PWD/bin:$PWD/wrapper:$PATH helm template chart --set plain.replicaCount=2").ok()
		equal(u, strings.Count(wrapped.stdout, "kind: PodDisruptionBudget"), 2)
	})
}

func TestAChartCannotLeaveItsBounds(t *testing.T) {
	eachHelm(t, func(u *user) {
		u.kubectl("create", "secret", "generic", "s", "--from-literal", "key=hush")
		u.write("policy/Kptfile", forbidding)
		template := func() result {
			return u.fn("shim", "--helm-pipeline", "policy", "--secret-mount", "s:/given", "--", "helm", "template", "chart",
				"--include-crds")
		}
		const object = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: forbidden\n"
		for file, content := range map[string]string{
			"crds/a.yaml":      object,
			"templates/a.yaml": object + "  annotations: {helm.sh/hook: pre-install, config.kubernetes.io/local-config: 'true'}\n",
			"templates/b.yaml": object + "  annotations: {config.kubernetes.io/path: ../Kptfile, internal.config.kubernetes.io/path: x}\n",
			"templates/c.yaml": `{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: List, items: ` +
				`[{apiVersion: v1, kind: ConfigMap, metadata: {name: forbidden}}]}]}`,
			"templates/d.yaml": `{apiVersion: v1, kind: ConfigMapList, items: [{apiVersion: v1, kind: ConfigMap, metadata: {name: forbidden}}]}`,
		} {
			u.write("chart/"+file, content)
			equal(u, template().fails("no ConfigMap").stdout, "")
			u.must(os.Remove(u.dir + "/chart/" + file))
		}
		u.write("chart/templates/job.yaml", "apiVersion: batch/v1\nkind: Job\nmetadata:\n  generateName: migrate-\n")
		template().ok("generateName: migrate-", "owner: payments")

		for step, want := range map[string]string{
			"{exec: touch ran}": "no pipeline may do that under the helm shim",
			"{image: fnrunner.internal/python, configMap: {source: pass, dependencies: six}}":                                            "has no network",
			"{image: '" + probeImage + "', configMap: {1glob: /given/*, 2say: done, 3exit: '1'}}":                                        "say=done",
			"{image: 'starlark:v0.5.5', configMap: {source: 'ctx.resource_list[\"items\"][0][\"metadata\"][\"name\"] = \"forbidden\"'}}": "no ",
		} {
			u.write("chart/pipeline/Kptfile", kptfile("mutators: ["+step+"]"))
			template().fails(want).lacks("/given/key")
		}
		u.must(os.Symlink("../../pkg/cm.yaml", u.dir+"/chart/pipeline/outside.yaml"))
		template().fails("outside.yaml is a link that leaves the chart")
		u.sh("rm -r chart/pipeline; ln -s ../policy chart/pipeline").ok()
		template().fails("pipeline is a link that leaves the chart")
	})
}

func TestPostRenderFollowsHelmsCluster(t *testing.T) {
	eachHelm(t, func(u *user) {
		other := newUser(u)
		u = u.with("FNRUNNER_NAMESPACE=", "KUBECONFIG="+u.dir+"/kubeconfig")
		u.write("kubeconfig", other.run("kubectl", "config", "view", "--raw", "--minify").ok().stdout)
		u.sh(`kubectl config set-context --current --namespace ` + u.ns + `; kubectl config set-context prod --namespace ` + other.ns +
			` $(kubectl config view -o jsonpath='--cluster {.contexts[0].context.cluster} --user {.contexts[0].context.user}')`).ok()
		renderer := " --post-renderer kubectl-fnrunner --post-renderer-args post-render"
		if strings.HasPrefix(u.sh("helm version --short").stdout, "v4") {
			u.fn("post-render", "--install-helm-plugin").ok()
			renderer = " --post-renderer fnrunner"
		}
		renderer += " --post-renderer-args --pipeline=chart/pipeline"

		u.sh("helm template chart --kube-context prod" + renderer).ok("owner: payments")
		u.sh("HELM_KUBECONTEXT=prod helm template chart" + renderer).ok("owner: payments")
		u.fn("shim", "--helm", "--", "helm", "template", "chart", "--kube-context=prod").ok("owner: payments")
		u.sh("helm template chart | kubectl-fnrunner post-render --pipeline chart/pipeline").fails("--context or FNRUNNER_CONTEXT")
		u.sh("helm template chart --kube-apiserver https://127.0.0.1:1" + renderer).fails()
		equal(u, []int{len(u.pods()), len(other.pods())}, []int{0, 1})

		u.sh("FNRUNNER_CONTEXT=$(kubectl config current-context) helm template chart --kube-context prod" + renderer).ok()
		equal(u, len(u.pods()), 1)
	})
}

// TestArgoCDPatch runs Argo CD's command lines in a pod like its repo server's.
func TestArgoCDPatch(t *testing.T) {
	u := parallelUser(t)
	pods := newUser(t)
	argocd := registry + "/" + u.ns + "/argocd"
	u.must(pushFromThisMachine(argocd, "/usr/local/sbin:/bin", []bundle.File{
		{Path: "/bin/sh", Source: "/bin/busybox"},
		{Path: "/helm3/helm", Source: tool("HELM3", "helm")},
		{Path: "/helm4/helm", Source: tool("HELM4", "helm")},
		{Path: "/bin/kustomize", Source: tool("HELM4", "kustomize")},
		{Path: "/tmp/"},
	}, "/lib*/ld-linux*"))
	local := strings.NewReplacer("argocd-functions", pods.ns, "namespace: argocd\n", "namespace: "+u.ns+"\n",
		"image: "+bundle.CLI, "image: "+ourImage(bundle.CLI))
	u.piping(local.Replace(u.read(example("argocd/rights.yaml")))).run("kubectl", "apply", "-f", "-").ok()
	u.kubectl("create", "serviceaccount", "argocd-repo-server")
	u.write("Kptfile", forbidding)
	u.kubectl("create", "configmap", "policy", "--from-file", "Kptfile")

	patch := new(appsv1.Deployment)
	u.must(yaml.UnmarshalStrict([]byte(local.Replace(u.read(example("argocd/shim-patch.yaml")))), patch))
	pod := patch.Spec.Template.Spec
	var values struct {
		RepoServer struct{ InitContainers []corev1.Container }
	}
	u.must(yaml.Unmarshal([]byte(local.Replace(u.read(example("argocd/shim-values.yaml")))), &values))
	equal(u, values.RepoServer.InitContainers, pod.InitContainers)

	pod.ServiceAccountName = "argocd-repo-server"
	pod.AutomountServiceAccountToken = new(false)
	policy := &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: "policy"}}
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: "tmp"},
		corev1.Volume{Name: "policy", VolumeSource: corev1.VolumeSource{ConfigMap: policy}})
	server := pod.Containers[0]
	server.Image = argocd
	server.SecurityContext = &corev1.SecurityContext{RunAsUser: new(int64(999)), ReadOnlyRootFilesystem: new(true)}
	server.VolumeMounts = append(server.VolumeMounts, corev1.VolumeMount{Name: "tmp", MountPath: "/tmp"},
		corev1.VolumeMount{Name: "policy", MountPath: "/policy"})
	server.Command = []string{"sh", "-ec", `
		kustomize build --enable-alpha-plugins pkg
		cd chart
		export HOME=/home/argocd XDG_CACHE_HOME=/tmp/h/cache XDG_CONFIG_HOME=/tmp/h/config XDG_DATA_HOME=/tmp/h/data
		export HELM_CONFIG_HOME=/tmp/h/config FNRUNNER_HELM_PIPELINE=/policy
		template() {
			echo "$2" >/tmp/values
			PATH=$PATH:/$1 helm template . --name-template $1 --namespace shop --kube-version 1.34.3 --values /tmp/values \
				--api-versions v1 --api-versions example.test/v1 --include-crds
		}
		for helm in helm3 helm4; do
			template $helm "replicas: 5"
			template $helm "replicas: 1" || echo "$helm is blocked by the chart"
			template $helm "name: forbidden" || echo "$helm is blocked by the operator"
		done`}
	pod.Containers = append(pod.InitContainers, server)

	u.writeKustomization()
	u.must(os.CopyFS(u.dir+"/source/pkg", os.DirFS(u.dir+"/pkg")))
	u.must(os.CopyFS(u.dir+"/source/chart", os.DirFS(example("helm"))))
	u.write("source/chart/templates/if.yaml", `{{ if .Capabilities.APIVersions.Has "example.test/v1" }}`+
		"\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Values.name | default \"capable\" }}\n{{ end }}")
	logs, _ := u.runJob("repo-server", pod, 999, u.dir+"/source", "chart/Chart.yaml")
	log := logs["argocd-repo-server"]
	contains(u, log, "namespace: kustomized")
	for _, helm := range []string{"helm3", "helm4"} {
		contains(u, log, "name: "+helm+"-web", helm+" is blocked by the chart", helm+" is blocked by the operator")
	}
	for _, text := range []string{"replicas: 5", "name: capable", "kind: PodDisruptionBudget\n"} {
		equal(u, strings.Count(log, text), 2)
	}
}

// A flag that the shim misjudges would hide the chart from it.
func TestTheShimKnowsHelmsFlags(t *testing.T) {
	flag := regexp.MustCompile(`(?m)^ +(?:-\w, )?(--[a-z-]+)( \w+)?(\[=)?`)
	eachHelm(t, func(u *user) {
		u.fn("shim", "--install", "bin", "--helm").ok()
		for _, verb := range []string{"template", "install", "upgrade"} {
			for _, match := range flag.FindAllStringSubmatch(u.sh("helm "+verb+" --help").stdout, -1) {
				args := []string{u.dir + "/bin/helm", verb, "--output-dir=out", "r", match[1], "chart"}
				if match[2] != "" && match[3] == "" {
					args = []string{u.dir + "/bin/helm", verb, "--output-dir=out", "r", "chart", match[1], "value"}
				}
				if !slices.Contains([]string{"--help", "--repo"}, match[1]) {
					u.run(args...).fails("would skip the pipeline")
				}
			}
		}
	})
}
