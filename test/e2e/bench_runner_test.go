package e2e

import (
	"bytes"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"

	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/porchpb"
)

const setNamespace = catalog + "/set-namespace:v0.4.5"

// installRunner returns a connection to the runner as install sets it up, and the usual input.
func (u *user) installRunner() (conn *grpc.ClientConn, input []byte) {
	u.reinstall("--with-runner")
	u.write("ten/apps.yaml", tenDeployments())
	conn = u.dial("fnrunner-server.fnrunner-system.svc:9445", grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(6<<20)))
	u.await("the runner's Service", func() bool {
		_, err := grpc_health_v1.NewHealthClient(conn).Check(u.Context(), new(grpc_health_v1.HealthCheckRequest))
		return err == nil
	})
	return conn, []byte(u.fn("source", "ten", "--", "namespace=new").ok().stdout)
}

func (u *user) viaRunner(conn *grpc.ClientConn, image string, input []byte) func() {
	return func() {
		reply, err := porchpb.NewFunctionEvaluatorClient(conn).
			EvaluateFunction(u.Context(), &porchpb.EvaluateFunctionRequest{Image: image, ResourceList: input})
		if err != nil || len(reply.GetResourceList()) < len(input)/2 {
			u.Error(err, len(reply.GetResourceList()))
		}
	}
}

func (u *user) directly(input []byte, argv ...string) func() {
	return func() {
		cmd := exec.CommandContext(u.Context(), argv[0], argv[1:]...)
		cmd.Stdin = bytes.NewReader(input)
		if _, err := cmd.Output(); err != nil {
			u.Error(err)
		}
	}
}

func BenchmarkRunnerCall(b *testing.B) {
	u := newUser(b)
	conn, small := u.installRunner()
	defer u.reinstall("--with-runner=false")
	hardened := u.viaRunner(conn, setNamespace, small)
	direct := u.directly(small, functions+"/set-namespace")
	loose := u.viaRunner(newRunner(u).deploy(deployment{}).conn, setNamespace, small)
	spaced := func(do func()) func(int) float64 {
		return func(int) float64 { time.Sleep(30 * time.Millisecond); return timed(do) }
	}
	inARow := func(do func()) func(int) float64 {
		return func(int) float64 { return medians(21, func(int) float64 { return timed(do) })[0] }
	}
	m := medians(51, spaced(hardened), spaced(loose), spaced(direct))
	row("warm call, --harden / the binary", "ms", m[0], m[2], goal{})
	row("warm call, without --harden / the binary", "ms", m[1], m[2], goal{})
	medians(10, inARow(hardened)) // it grows to its pods
	m = medians(5, inARow(hardened), inARow(direct))
	row("warm calls back to back, --harden / the binary", "ms", m[0], m[1], goal{})
	large := []byte(
		"kind: ResourceList\nitems:\n" + strings.Repeat("- {kind: ConfigMap, data: {key: some value of some length}}\n", 81700),
	)
	m = medians(11, spaced(u.viaRunner(conn, busyboxImage, large)), spaced(u.directly(large, "/bin/busybox", "cat")))
	row("4.9 MB through cat / the binary", "ms", m[0], m[1], goal{})
	underLoad := callRate(25, hardened)
	medians(2, underLoad) // it grows to its pods
	m = medians(3, underLoad, callRate(25, direct))
	row("16 callers, --harden / the binary, 16 at once", "calls/s", m[0], m[1], goal{})
}

// callRate measures the calls in a second of 16 callers, who each make so many.
func callRate(calls int, do func()) func(int) float64 {
	return func(int) float64 {
		var callers sync.WaitGroup
		return float64(16*calls*1000) / timed(func() {
			for range 16 {
				callers.Go(func() {
					for range calls {
						do()
					}
				})
			}
			callers.Wait()
		})
	}
}

// BenchmarkRunnerGrowth has Porch's flags, with which a pod runs one call at a time too.
func BenchmarkRunnerGrowth(b *testing.B) {
	r := newRunner(newUser(b)).deploy(deployment{})
	input := request(probeImage, "sleep=1s").GetResourceList()
	ours := callRate(5, r.viaRunner(r.conn, probeImage, input))
	ours(0) // it grows to its pods
	m := medians(1, ours, callRate(5, r.directly(input, functions+"/probe")))
	row("16 callers of a function of 1 s / the binary, 16 at once", "calls/s", m[0], m[1], goal{})
}
