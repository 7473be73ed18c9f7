//go:build unix

package fnruntime

import (
	"context"
	"io"
	"net"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/internal/wrapper"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// exampleImages holds the shell script of each image that the examples use.
var exampleImages = map[string]string{
	"paint-blue": "sed s/red/blue/",
	"forbid-red": `awk '1; /colour: red/ {red = 1} END {if (red) print "results: ` +
		`[{severity: error, message: red is not allowed, field: {path: data.colour}}]"}'`,
	"broken": "echo the function config is missing >&2; exit 3",
}

// A simulation is the registry and the node of the examples, which must run without an API server.
type simulation struct {
	life     context.Context
	wrappers sync.WaitGroup
}

// NewSimulated returns a Runtime whose API server is a fake, and whose pods' wrappers run in this process.
func NewSimulated() (r *Runtime, stop func()) {
	life, end := context.WithCancel(context.Background())
	s := &simulation{life: life}
	cluster := fake.NewClientset()
	cluster.PrependReactor("create", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
		pod := action.(clienttesting.CreateAction).GetObject().(*corev1.Pod)
		pod.Spec.NodeName = "node"
		running := corev1.ContainerState{Running: new(corev1.ContainerStateRunning)}
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: templating.FunctionContainer, State: running}}
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		return true, pod, nil
	})
	pods := pool.New(pool.Options{Client: &kube.Client{CoreV1Interface: cluster.CoreV1()}, Router: s, Images: s})
	r = &Runtime{config: engine.Config{
		Naming:   engine.Naming{Prefix: "registry.example"},
		Pool:     pods,
		Settings: podspec.Settings{WrapperImage: "registry.example/wrapper"},
	}}
	return r, func() {
		r.Close()
		end()
		s.wrappers.Wait()
	}
}

func (*simulation) Resolve(_ context.Context, request image.Request) (image.Config, error) {
	script := exampleImages[path.Base(request.Image.Repository())]
	return image.Config{Digest: "sha256:" + strings.Repeat("0", 64), Entrypoint: []string{"sh", "-c", script}}, nil
}

func (s *simulation) Route(pod *corev1.Pod, _ *podspec.Spec) dial.Route {
	listener, err := new(net.ListenConfig).Listen(s.life, "tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	_, argv := templating.Argv(pod)
	s.wrappers.Go(func() {
		args := slices.Concat([]string{"--"}, argv)
		if err := wrapper.Serve(s.life, listener, io.Discard, args, []string{"PATH=" + os.Getenv("PATH")}); err != nil {
			panic(err)
		}
	})
	return dial.Address(listener.Addr().String())
}
