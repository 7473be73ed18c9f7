package e2e

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
)

func (u *user) dial(address string, options ...grpc.DialOption) *grpc.ClientConn {
	u.Helper()
	conn, err := grpc.NewClient(
		address,
		append([]grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials())}, options...)...)
	u.must(err)
	u.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestCreateInspectLogsDelete(t *testing.T) {
	u := parallelUser(t)
	u.fn("create", probeImage, "--dry-run=server", "-o", "yaml").ok("copy-wrapper-server", "@sha256:")
	equal(u, len(u.pods()), 0)

	u.fn("create", probeImage).ok()
	used := u.probe("--", "host=").said("host")
	u.fn("inspect", used).ok("Digest:    sha256:", `Argv:      ["/probe"]`, "Health:    serving")
	// The kubelet serves a container's log only once the pod's status shows that it runs.
	u.kubectl("wait", "--for", "condition=Ready", "pod/"+used, "--timeout", "2m")
	u.fn("logs", "probe", "--since", "1h").ok("call served")
	u.fn("delete", probeImage).ok("pod/" + used + " deleted")
	equal(u, len(u.pods()), 0)
}

func TestOnlyAServiceOpensAPodToTheCluster(t *testing.T) {
	u := parallelUser(t)
	u.fn("create", busyboxImage).ok()
	u.kubectl("wait", "--for", "condition=Ready", "pods", "--all", "--timeout", "2m")
	call := evaluator.Call{Stdin: []byte("kind: ResourceList\n"), Timeout: time.Second}
	_, err := evaluator.Porch{Conn: u.dial(u.onlyPod().Status.PodIP + ":9446")}.Evaluate(t.Context(), call)
	equal(u, err != nil && strings.Contains(err.Error(), "only through port-forward"), true)
	pod := strings.TrimPrefix(strings.Fields(u.fn("create", busyboxImage, "--service").ok("service/").stdout)[0], "pod/")
	service := u.fn("inspect", pod, "-o", "jsonpath={.services[0]}").ok().stdout
	address := u.kubectl("get", "service", service, "-o", "jsonpath={.spec.clusterIP}:{.spec.ports[0].port}")
	u.await("an answer through the Service", func() bool {
		out, _ := evaluator.Porch{Conn: u.dial(address)}.Evaluate(t.Context(), call)
		return string(out.Stdout) == string(call.Stdin)
	})
	_, err = evaluator.Client{Conn: u.dial(address)}.Evaluate(t.Context(), evaluator.Call{Env: []string{"LD_PRELOAD=x"}})
	equal(u, err != nil && strings.Contains(err.Error(), "only through port-forward"), true)

	u.fn("delete", pod).ok()
	u.await("the Service to go with its pod", func() bool { return u.kubectl("get", "services", "-o", "name") == "" })
}

func TestCommandsSpareOtherPods(t *testing.T) {
	u := parallelUser(t)
	u.kubectl("run", "bystander", "--image", probeImage, "--restart", "Never")
	u.kubectl("run", "broken", "--image", registry+"/absent", "-l", evaluatorLabel, "--command", "--", "/fn")
	u.apply(porchPod(probeImage, wrapperImage))
	u.kubectl("wait", "--for", "condition=Ready", "pod/p", "--timeout", "2m")
	equal(u, u.fn("eval", "pkg", "--pod", "p", "--", "say=hi").said("say"), "hi")
	u.probe("--ttl", "1s", "--", "host=").ok()
	u.await("one pod to finish and one to break", func() bool {
		table := u.fn("list").stdout
		return strings.Count(table, "Finished") == 1 && strings.Contains(table, "Broken")
	})
	u.fn("list").ok().lacks("bystander")
	u.fn("inspect", "broken").ok("State:     Broken", "ImagePull", "Remedy:    check the image's name")
	u.fn("inspect", "bystander").ok("Nonconforming", "missing")
	u.fn("eval", "pkg", "--pod", "bystander").fails("is not an evaluator")
	u.fn("eval", "pkg", "--pod", "broken").fails("cannot start")
	u.fn("logs", "bystander").fails("not an evaluator")
	u.fn("delete", "bystander", "p").fails("not an evaluator")

	u.fn("prune").ok("(finished)")
	equal(u, u.kubectl("get", "pods", "-o", "name"), "pod/broken\npod/bystander\npod/p\n")
	u.fn("delete", "--all").ok()
	equal(u, u.onlyPod().Name, "bystander")
}
