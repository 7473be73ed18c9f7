package e2e

import (
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// developer has the stock role edit, in a namespace that enforces Pod Security's restricted level.
func developer(t *testing.T) (admin, u *user) {
	admin = parallelUser(t)
	admin.kubectl("label", "namespace", admin.ns, "pod-security.kubernetes.io/enforce=restricted")
	return admin, admin.as("developer", "edit")
}

// testWithoutWebhook needs a cluster in which fnrunner is not installed.
func testWithoutWebhook(t *testing.T) {
	t.Run("the pod is like any other", func(t *testing.T) {
		_, u := developer(t)
		var callers []job
		for range 4 {
			callers = append(callers, u.startProbe("-o", "unwrap", "--", "id="))
		}
		for _, caller := range callers {
			equal(u, caller.wait().said("id"), "65534 65534")
		}
		equal(u, podspec.TakesUpload(u.onlyPod()), true)
		u.fn("inspect", "probe").ok("Isolation: full", "Digest:    sha256:")
		u.fn("doctor").ok("uploads the wrapper", "labelled pods", "a new pod answered")
		u.fn("create", probeImage, "--deployment").fails("need the fnrunner webhook", "install --registry")
	})

	t.Run("every command does it", func(t *testing.T) {
		_, u := developer(t)
		u = u.keeping()
		dev, _ := u.pushProbe("fn:dev", edition("1"))
		u.fn("create", dev).ok("ready")
		u.pushProbe("fn:dev", edition("2"))
		equal(u, u.fn("eval", "pkg", "-i", dev, "--", "env=EDITION").said("env"), "2")
		u.fn("shim", "--install", "copies").ok()
		u.piping(string(request("", "say=hi").GetResourceList())).run("copies/docker", "run", "-i", probeImage).ok("say=hi")
	})

	t.Run("a caller that dies leaves nothing stuck", func(t *testing.T) {
		_, u := developer(t)
		slow := u.over(&link{perByte: 10 * time.Microsecond})
		u.write("log", "")
		first := slow.start("sh", "-c", `exec "$0" eval pkg -i "$1" 2>>log`, plugin, probeImage)
		u.await("the upload's progress", func() bool { return strings.Contains(u.read("log"), "uploading the wrapper, ") })
		second := u.startProbe("--", "say=second")
		u.must(first.Process.Kill())
		first.wait()
		second.wait().ok("say=second")
	})

	t.Run("a pod whose creator died before it attached is replaced", func(t *testing.T) {
		_, u := developer(t)
		orphan := u.fn("create", probeImage, "--dry-run=server", "-o", "yaml").ok().stdout
		u.piping(orphan).kubectl("create", "-f", "-")
		first := u.onlyPod()
		u.probe("--", "say=second").ok("say=second")
		equal(u, u.onlyPod().UID != first.UID, true)
	})

	t.Run("each obstacle has a remedy", func(t *testing.T) {
		admin, u := developer(t)
		u.probe("--image-rewrite", "docker.io="+registry+"/absent").
			fails("ErrImagePull", "--image-rewrite docker.io/library/busybox=")
		busybox, err := remote.Get(name.MustParseReference(busyboxImage))
		u.must(err)
		u.must(push(strings.Replace(podspec.UploadImage, "docker.io/library", registry+"/"+u.ns, 1), busybox))
		u.probe("--image-rewrite", "docker.io/library/busybox="+registry+"/"+u.ns+"/busybox").ok()
		contains(u, u.onlyPod().Spec.InitContainers[0].Image, registry)

		admin.kubectl("create", "clusterrole", admin.ns, "--verb", "*", "--resource", "pods,pods/portforward")
		defer admin.kubectl("delete", "clusterrole", admin.ns)
		limited := admin.as("limited", admin.ns)
		limited.probe("--ttl", "1m").fails("pods/attach", "ClusterRole edit", "--wrapper-image")
		limited.fn("doctor").fails("pods/attach", "--clusterrole edit")
		equal(u, len(u.pods()), 1)
	})
}

func TestAnUploadMustMatchItsChecksum(t *testing.T) {
	u := parallelUser(t)
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "p"},
		Spec: corev1.PodSpec{
			RestartPolicy: corev1.RestartPolicyNever,
			Volumes:       []corev1.Volume{{Name: "tools"}},
			InitContainers: []corev1.Container{{
				Name:         templating.CopyContainer,
				Image:        podspec.UploadImage,
				VolumeMounts: []corev1.VolumeMount{{Name: "tools", MountPath: "/wrapper-server-tools"}},
			}},
			Containers: []corev1.Container{{Name: "function", Image: probeImage}},
		},
	}
	podspec.AwaitUpload(pod, map[string][]byte{runtime.GOARCH: []byte("right"), "other": []byte("wrong")})
	_, err := client.CoreV1().Pods(u.ns).Create(u.Context(), pod, metav1.CreateOptions{})
	u.must(err)
	u.await("the init container", func() bool { return podstate.IsCopying(u.pod("p")) })
	u.piping("\nwrong").tryKubectl("attach", "-i", "p", "-c", templating.CopyContainer)
	u.await("the pod's failure", func() bool { return u.pod("p").Status.Phase == corev1.PodFailed })
	contains(u, u.pod("p").Status.InitContainerStatuses[0].State.Terminated.Message, "does not match its checksum")
}
