package keepconn

import (
	"net/http"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/testcluster"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

const testHash = "0123456789abcdef"

func createReadyPod(t *testing.T, pods corev1client.PodInterface) {
	name := "fn-" + testHash[:12] + "-0"
	function := corev1.Container{
		Name:  templating.FunctionContainer,
		Image: "fn",
		Env:   []corev1.EnvVar{{Name: evaluator.EnvNoNetwork, Value: "true"}},
	}
	pod, err := pods.Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{podspec.HashLabel: testHash, "fnrunner.dev/pod": name}},
		Spec:       corev1.PodSpec{NodeName: "node", Containers: []corev1.Container{function}},
	}, metav1.CreateOptions{})
	must(t, err)
	running := corev1.ContainerState{Running: new(corev1.ContainerStateRunning)}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: function.Name, State: running}}
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	_, err = pods.UpdateStatus(t.Context(), pod, metav1.UpdateOptions{})
	must(t, err)
}

type requestCounter struct {
	next  http.RoundTripper
	count *atomic.Int32
}

func (c requestCounter) RoundTrip(req *http.Request) (*http.Response, error) {
	c.count.Add(1)
	return c.next.RoundTrip(req)
}

func TestFirstListingOfAWarmFunctionIsFromMemory(t *testing.T) {
	admin, namespace := testcluster.Namespace(t)
	createReadyPod(t, admin.CoreV1().Pods(namespace))
	admins, err := accessOf(testcluster.Config())
	must(t, err)
	u, err := newUpstream(t.Context(), "key", credentialsRequest{Access: admins, Namespace: namespace})
	must(t, err)
	defer u.close()
	var fetches atomic.Int32
	u.reads.next = requestCounter{next: u.transport, count: &fetches}

	u.prepareNewestPods()
	testcluster.Await(t, "a listing that a watch vouches for", func() bool {
		u.reads.mu.Lock()
		defer u.reads.mu.Unlock()
		for _, held := range u.reads.answers {
			return held != nil
		}
		return false
	})

	config := testcluster.Config()
	kube.PreferProtobuf(config)
	core, err := corev1client.NewForConfigAndClient(config, &http.Client{Transport: u.reads})
	must(t, err)
	list, err := core.Pods(namespace).List(t.Context(), metav1.ListOptions{LabelSelector: podspec.HashSelector(testHash)})
	must(t, err)
	if len(list.Items) != 1 || fetches.Load() != 1 {
		t.Errorf("got %d pods after %d requests, want 1 after 1", len(list.Items), fetches.Load())
	}
}
