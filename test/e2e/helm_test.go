package e2e

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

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
			helm("template r empty").ok()
		})
	}
}

func TestArgoCDExamplesForKustomizeAndHelm(t *testing.T) {
	u := parallelUser(t)
	pods := newUser(t)
	argocd := registry + "/" + u.ns + "/argocd"
	u.must(pushFromThisMachine(argocd, "/usr/local/sbin:/bin", []bundle.File{
		{Path: "/bin/sh", Source: "/bin/busybox"},
		{Path: "/bin/helm", Source: tool("HELM3", "helm")},
		{Path: "/bin/kustomize", Source: tool("HELM4", "kustomize")},
		{Path: "/tmp/"},
	}, "/lib*/ld-linux*"))
	local := strings.NewReplacer("argocd-functions", pods.ns, "namespace: argocd\n", "namespace: "+u.ns+"\n",
		"image: "+bundle.CLI, "image: "+ourImage(bundle.CLI))
	for _, name := range []string{"argocd/plugin.yaml", "argocd/helm-plugin.yaml"} {
		u.piping(local.Replace(u.read(example(name)))).run("kubectl", "apply", "-f", "-").ok()
	}
	u.kubectl("create", "serviceaccount", "argocd-repo-server")
	// repoServer adds what Argo CD's own Deployment has, and the command that its server would run.
	repoServer := func(patchFile string, command ...string) corev1.PodSpec {
		patch := new(appsv1.Deployment)
		u.must(yaml.UnmarshalStrict([]byte(local.Replace(u.read(example(patchFile)))), patch))
		pod := patch.Spec.Template.Spec
		pod.ServiceAccountName = "argocd-repo-server"
		pod.AutomountServiceAccountToken = new(false)
		pod.Volumes = append(pod.Volumes, corev1.Volume{Name: "var-files"}, corev1.Volume{Name: "plugins"})
		server := &pod.Containers[0]
		server.Image = argocd
		server.SecurityContext = cmp.Or(server.SecurityContext, &corev1.SecurityContext{RunAsUser: new(int64(999))})
		server.Command = command
		server.Env = append(server.Env, corev1.EnvVar{Name: "ARGOCD_APP_NAME", Value: "app"},
			corev1.EnvVar{Name: "ARGOCD_APP_NAMESPACE", Value: "shop"})
		pod.Containers = append(pod.InitContainers, *server)
		return pod
	}

	u.writeKustomization()
	build := repoServer("argocd/kustomize-patch.yaml", "kustomize", "build", "--enable-alpha-plugins", ".")
	logs, _ := u.runJob("kustomize", build, 999, filepath.Join(u.dir, "pkg"), "cm.yaml")
	contains(u, logs["argocd-repo-server"], "namespace: kustomized")

	var config struct {
		Spec struct{ Generate struct{ Command []string } }
	}
	text := u.kubectl("get", "configmap", "fnrunner-helm-plugin", "-o", `jsonpath={.data.plugin\.yaml}`)
	u.must(yaml.Unmarshal([]byte(text), &config))
	generate := repoServer("argocd/helm-patch.yaml", config.Spec.Generate.Command...)
	logs, _ = u.runJob("helm", generate, 999, example("helm"), "Chart.yaml")
	contains(u, logs["fnrunner-helm"], "name: app-web", "owner: payments", "kind: PodDisruptionBudget")
}
