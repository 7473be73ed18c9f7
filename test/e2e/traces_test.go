package e2e

import (
	"archive/tar"
	"bytes"
	"io"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
)

// pushFurnishedProbe pushes the probe with files in /tmp and in a cache, a VOLUME, and another VOLUME that only root can reach.
// Its history does not name /tmp.
func (u *user) pushFurnishedProbe() string {
	u.Helper()
	var files bytes.Buffer
	archive := tar.NewWriter(&files)
	for _, dir := range []string{"tmp", "work", "cache"} {
		u.must(archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: dir, Mode: 0o777}))
		u.must(archive.WriteHeader(&tar.Header{Name: dir + "/own", Mode: 0o666, Size: int64(len(dir))}))
		_, err := io.WriteString(archive, dir)
		u.must(err)
	}
	u.must(archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: "root", Mode: 0o700}))
	u.must(archive.Close())
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files.Bytes())), nil })
	u.must(err)
	base := u.probeWith(v1.Config{Entrypoint: []string{"/probe"}, Volumes: map[string]struct{}{"/work": {}, "/root/.config": {}}})
	image, err := mutate.Append(base, mutate.Addendum{Layer: layer, History: v1.History{CreatedBy: "COPY rootfs/ /"}})
	u.must(err)
	ref := registry + "/" + u.ns + "/furnished:v1.0.0"
	u.must(push(ref, image))
	return ref
}

func TestACallFindsNothingOfAnother(t *testing.T) {
	type call func(orders ...string) string
	viaPlugin := func(u *user, flags ...string) call {
		return func(orders ...string) string {
			return u.fn(append(append(append([]string{"eval", "pkg"}, flags...), "--"), orders...)...).ok().stderr
		}
	}
	viaRunner := func(u *user, image string, flags ...string) call {
		r := newRunner(u)
		r.kubectl("create", "configmap", "template", "--from-literal",
			"overlays={images: ["+strings.TrimSuffix(image, ":v1.0.0")+"], metadata: {annotations: {fnrunner.dev/writable: /cache}}}")
		r.deploy(deployment{args: append(flags, "--function-pod-template=template")})
		return func(orders ...string) string {
			a := ask(r.Context(), r.conn, request(image, orders...))
			equal(u, a.code, codes.OK)
			return a.text
		}
	}
	for kind, start := range map[string]func(u *user, image string) call{
		"the plugin's": func(u *user, image string) call { return viaPlugin(u, "-i", image, "--writable", "/cache") },
		"root's, with no webhook": func(u *user, image string) call {
			return viaPlugin(u, "-i", image, "--writable", "/cache", "--as-current-user", "--wrapper-image", wrapperImage)
		},
		"labelled": func(u *user, image string) call {
			u.kubectl("run", "f", "--image", image, "-l", evaluatorLabel, "--annotations", "fnrunner.dev/writable=/cache")
			return viaPlugin(u, "--pod", "f")
		},
		"labelled, with its own /tmp": func(u *user, image string) call {
			u.apply(`{apiVersion: v1, kind: Pod,
  metadata: {name: f, labels: {fn.kpt.dev/evaluator: "true"}, annotations: {fnrunner.dev/writable: "/cache,/root/.cache"}},
  spec: {securityContext: {fsGroup: 2000}, volumes: [{name: own, emptyDir: {medium: Memory}}], containers: [
    {name: function, image: "` + image + `", volumeMounts: [{name: own, mountPath: /tmp}, {name: own, mountPath: /var/tmp}]}]}}`)
			return viaPlugin(u, "--pod", "f")
		},
		"the runner's":          func(u *user, image string) call { return viaRunner(u, image) },
		"the hardened runner's": func(u *user, image string) call { return viaRunner(u, image, "--harden") },
	} {
		t.Run(kind, func(t *testing.T) {
			u := parallelUser(t)
			call := start(u, u.pushFurnishedProbe())
			first := call("1scribble=graffiti", "2search=graffiti", "3host=")
			contains(u, first, "/cache/own", "/dev/mqueue/graffiti", "/dev/shm/graffiti", "/dev/termination-log",
				"/tmp/graffiti", "/tmp/own", "/work/graffiti", "/work/own", "msg sem shm]")
			_, host, _ := strings.Cut(first[strings.LastIndex(first, "host="):], "=")
			second := call("1search=graffiti", "2read=/tmp/own", "3read=/work/own", "4read=/cache/own", "5mode=/tmp", "6host=")
			contains(u, second, "mode=dtrwxrwxrwx")
			contains(u, second, "search=[]", "read=tmp <nil>", "read=work <nil>", "read=cache <nil>", "host="+strings.Fields(host)[0])
		})
	}
}

func TestAFunctionThatMeetsTheReadOnlyRootIsToldOfWritable(t *testing.T) {
	u := parallelUser(t)
	u.probe("--", "write=/cache<x", "exit=1").fails("read-only file system", "--writable DIR")
	equal(u, len(u.onlyPod().Spec.InitContainers), 1)
	u.probe("--writable", "cache").fails("--writable: ", "absolute path")
}

func TestALabelledPodIsClosedUnlessItDeclaresItsPort(t *testing.T) {
	u := parallelUser(t)
	r := &runner{user: u}
	u.kubectl("run", "closed", "--image", probeImage, "-l", evaluatorLabel)
	u.kubectl("run", "open", "--image", probeImage, "-l", evaluatorLabel, "--port", "9446")
	u.kubectl("wait", "pods", "--all", "--for", "condition=Ready", "--timeout", "2m")
	callAt := func(pod string) answer {
		return ask(u.Context(), r.dial(u.pod(pod).Status.PodIP+":9446"),
			request(probeImage, "id=", "glob=/var/run/secrets/*", "dial="+registry))
	}
	equal(u, callAt("closed").code, codes.PermissionDenied)
	contains(u, callAt("open").text, "id=65534 65534", "glob=[]", "network is unreachable")
	u.fn("inspect", "open").ok("anything that reaches the pod can call it (by the pod's author)")
}

func TestAVolumeThatAnotherWebhookAddsIsNotReset(t *testing.T) {
	u := parallelUser(t)
	u.startInjector(func(pod *corev1.Pod) string {
		if slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == "agent" }) {
			return "[]"
		}
		return `[{"op": "add", "path": "/spec/volumes/-", "value": {"name": "agent", "emptyDir": {"medium": "Memory"}}},
			{"op": "add", "path": "/spec/containers/0/volumeMounts/-", "value": {"name": "agent", "mountPath": "/agent"}}]`
	})
	for _, u := range []*user{u, u.with("FNRUNNER_WRAPPER_IMAGE=" + wrapperImage)} {
		u.probe("--", "write=/agent/data<theirs").ok("write=<nil>")
		u.probe("--", "read=/agent/data").ok("read=theirs <nil>")
	}
}
