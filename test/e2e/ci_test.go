package e2e

import (
	"cmp"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/image/bundle"
)

// These tests run the commands of the examples for Argo CD and Tekton in plain Jobs.

// ourImage returns the name of another image that install pushed.
func ourImage(name string) string {
	tagged, _, _ := strings.Cut(wrapperImage, "@")
	images, err := bundle.Read(filepath.Join(root, "bin", bundle.DirName))
	if err != nil {
		panic(err)
	}
	// The digest keeps a node of a reused cluster from running an earlier build of the same version.
	digest, err := images[name].Digest()
	if err != nil {
		panic(err)
	}
	return strings.Replace(tagged, bundle.Wrapper, name, 1) + "@" + digest.String()
}

// runJob runs the pod's containers in turn, as uid, with a copy of a directory at /source.
// It returns their logs by name, and what the last one left in a file there.
func (u *user) runJob(name string, pod corev1.PodSpec, uid int64, dir, file string) (logs map[string]string, content string) {
	u.Helper()
	u.run("tar", "-cf", name+".tar", "-C", dir, ".").ok()
	u.kubectl("create", "configmap", name, "--from-file", "source.tar="+name+".tar")
	busybox := func(name string, command ...string) corev1.Container {
		return corev1.Container{
			Name: name, Image: busyboxImage, Command: command, SecurityContext: &corev1.SecurityContext{RunAsUser: &uid},
			VolumeMounts: []corev1.VolumeMount{{Name: "origin", MountPath: "/origin"}},
		}
	}
	checkout := busybox("checkout", "busybox", "tar", "-xomf", "/origin/source.tar", "--no-same-permissions")
	steps := slices.Concat([]corev1.Container{checkout}, pod.Containers,
		[]corev1.Container{busybox("show", "cat", file)})
	for i := range steps {
		steps[i].WorkingDir = cmp.Or(steps[i].WorkingDir, "/source")
		steps[i].VolumeMounts = append(steps[i].VolumeMounts, corev1.VolumeMount{Name: "source", MountPath: "/source"})
		steps[i].Env = append(steps[i].Env, corev1.EnvVar{Name: "KPT_IMAGE_PREFIX", Value: catalog})
	}
	pod.Volumes = append(
		pod.Volumes,
		corev1.Volume{Name: "source"},
		corev1.Volume{
			Name: "origin",
			VolumeSource: corev1.VolumeSource{
				ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}},
			},
		},
	)
	pod.InitContainers = steps[:len(steps)-1]
	pod.Containers = steps[len(steps)-1:]
	pod.RestartPolicy = corev1.RestartPolicyNever
	job, err := client.BatchV1().Jobs(u.ns).Create(u.Context(), &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{
			Name: name,
		},
		Spec: batchv1.JobSpec{BackoffLimit: new(int32(0)), Template: corev1.PodTemplateSpec{Spec: pod}},
	}, metav1.CreateOptions{})
	u.must(err)
	u.await("the job", func() bool {
		job, err = client.BatchV1().Jobs(u.ns).Get(u.Context(), name, metav1.GetOptions{})
		return err == nil && job.Status.Succeeded+job.Status.Failed > 0
	})
	logs = map[string]string{}
	for _, step := range steps {
		logs[step.Name] = u.tryKubectl("logs", "job/"+name, "-c", step.Name).stdout
	}
	if job.Status.Failed > 0 {
		u.Fatalf("the job failed: %q", logs)
	}
	return logs, logs["show"]
}

func TestArgoCDExample(t *testing.T) {
	u := parallelUser(t)
	pods := newUser(t)
	local := strings.NewReplacer("argocd-functions", pods.ns, "namespace: argocd\n", "namespace: "+u.ns+"\n",
		"image: "+bundle.CLI, "image: "+ourImage(bundle.CLI))
	for _, name := range []string{"argocd/rights.yaml", "argocd/plugin.yaml"} {
		u.piping(local.Replace(u.read(example(name)))).run("kubectl", "apply", "-f", "-").ok()
	}
	u.kubectl("create", "serviceaccount", "argocd-repo-server")
	var config struct {
		Spec struct{ Generate struct{ Command []string } }
	}
	u.must(
		yaml.Unmarshal([]byte(u.kubectl("get", "configmap", "fnrunner-plugin", "-o", `jsonpath={.data.plugin\.yaml}`)), &config),
	)
	patch := new(appsv1.Deployment)
	u.must(yaml.UnmarshalStrict([]byte(local.Replace(u.read(example("argocd/plugin-patch.yaml")))), patch))

	// The rest is what Argo CD's own Deployment has, and what its server would run.
	pod := patch.Spec.Template.Spec
	pod.ServiceAccountName = "argocd-repo-server"
	pod.AutomountServiceAccountToken = new(false)
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: "var-files"}, corev1.Volume{Name: "plugins"})
	pod.Containers[0].Command = config.Spec.Generate.Command
	logs, source := u.runJob("argocd", pod, 999, example("shop"), "web.yaml")
	contains(u, logs["fnrunner"], strings.ReplaceAll(source, "namespace: default", "namespace: shop"))
	equal(u, strings.Count(logs["fnrunner"], "\nkind: "), 2)
	equal(u, len(pods.pods()), 2)
}

func TestTektonExample(t *testing.T) {
	u := parallelUser(t)
	kubectl, err := exec.LookPath("kubectl")
	u.must(err)
	kubectlImage := registry + "/" + u.ns + "/kubectl"
	u.must(
		pushFromThisMachine(kubectlImage, "/usr/local/sbin:/usr/bin",
			[]bundle.File{{Path: "/usr/bin/kubectl", Source: kubectl}}, "/lib*/ld-linux*"),
	)
	text := strings.NewReplacer("$(params.fnrunner-image)", ourImage(bundle.CLI), "$(params.kubectl-image)", kubectlImage,
		"$(params.path)", ".",
		"$(params.output)", "built.yaml", "$(workspaces.source.path)", "/source").
		Replace(u.read(example("tekton/tasks.yaml")))
	tasks := map[string]corev1.PodSpec{}
	for document := range strings.SplitSeq(text, "\n---\n") {
		var task struct {
			Kind     string
			Metadata metav1.ObjectMeta
			Spec     struct {
				StepTemplate corev1.Container
				Steps        []corev1.Container
				Volumes      []corev1.Volume
			}
		}
		u.must(yaml.Unmarshal([]byte(document), &task))
		if task.Kind != "Task" {
			u.apply(document)
			continue
		}
		pod := corev1.PodSpec{ServiceAccountName: "fnrunner", Volumes: task.Spec.Volumes}
		for _, step := range task.Spec.Steps {
			container := *task.Spec.StepTemplate.DeepCopy()
			container.Name = step.Name
			container.Image = step.Image
			container.Command = step.Command
			pod.Containers = append(pod.Containers, container)
		}
		tasks[task.Metadata.Name] = pod
	}
	equal(u, len(tasks), 2)

	_, rendered := u.runJob("render", tasks["kpt-render"], 65532, example("shop"), "web.yaml")
	equal(u, rendered, strings.ReplaceAll(u.read(example("shop/web.yaml")), "namespace: default", "namespace: shop"))
	u.writeKustomization()
	_, built := u.runJob("build", tasks["kustomize-build"], 65532, filepath.Join(u.dir, "pkg"), "built.yaml")
	contains(u, built, "namespace: kustomized")
}

func TestCLIImageIsItsOwnDocker(t *testing.T) {
	u := parallelUser(t)
	u.as("ci", "fnrunner-user")
	step := func(name string, command ...string) corev1.Container {
		return corev1.Container{Name: name, Image: ourImage(bundle.CLI), Command: command}
	}
	logs, _ := u.runJob("ci", corev1.PodSpec{ServiceAccountName: "ci", Containers: []corev1.Container{
		step("eval", "kubectl-fnrunner", "eval", ".", "-i", "set-namespace", "-o", "unwrap", "--", "namespace=from-ci"),
		step("docker", "docker", "run", "--rm", busyboxImage),
		step("shim", "kubectl-fnrunner", "shim", "--", "podman", "version"),
	}}, 10001, filepath.Join(u.dir, "pkg"), "cm.yaml")
	contains(u, logs["eval"], "[PASS]", "namespace: from-ci # for now")
	contains(u, u.fn("list").stdout, busyboxImage)
}
