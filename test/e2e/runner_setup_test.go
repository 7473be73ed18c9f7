package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/porchpb"
	"github.com/kubectl-fnrunner/fnrunner/internal/image/bundle"
)

// A runner is fnrunner-server in a Deployment of Porch's shape, with Porch's rights and no more.
type runner struct {
	*user
	// fns is the namespace of its pods.
	fns              *user
	address, lastPod string
	conn             *grpc.ClientConn
}

func newRunner(u *user) *runner {
	r := &runner{user: u, fns: newUser(u.TB)}
	u.kubectl("create", "serviceaccount", "porch-fn-runner")
	grant := func(in *user, rules string) {
		in.apply("{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: porch}, rules: [" + rules + "]}")
		in.kubectl("create", "rolebinding", "porch", "--role", "porch", "--serviceaccount", u.ns+":porch-fn-runner")
	}
	grant(u, `{apiGroups: [""], resources: [configmaps], verbs: [get, list]}`)
	grant(r.fns, `{apiGroups: [""], resources: [pods], verbs: [create, delete, patch, get, list, watch]},
		{apiGroups: [""], resources: [services, endpoints], verbs: [create, delete, get, list, watch]},
		{apiGroups: [""], resources: [secrets], verbs: [create, delete, update, get]}`)
	u.Cleanup(func() {
		if u.Failed() {
			log, _ := client.CoreV1().Pods(u.ns).GetLogs(r.lastPod, new(corev1.PodLogOptions)).DoRaw(context.Background())
			u.Logf("the runner's log:\n%.4000s", log)
		}
	})
	return r
}

// A deployment is what differs between runners.
type deployment struct {
	// home is where the image's files are: "" in older Porch, /home/nonroot in newer.
	home     string
	replicas int
	args     []string
	// patch is a strategic merge patch for the pod's spec.
	patch string
}

func (r *runner) deploy(d deployment) *runner {
	r.Helper()
	command, err := json.Marshal(append([]string{
		d.home + "/server",
		"--config=" + d.home + "/config.yaml",
		"-functions=" + d.home + "/functions",
		"--pod-namespace=" + r.fns.ns,
		"--default-image-prefix=" + catalog + "/",
		"--reload-interval=500ms",
	}, d.args...))
	r.must(err)
	r.write("runner.yaml", fmt.Sprintf(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: function-runner}
spec:
  replicas: %d
  selector: {matchLabels: {app: function-runner}}
  template:
    metadata: {labels: {app: function-runner}}
    spec:
      serviceAccountName: porch-fn-runner
      containers:
      - name: function-runner
        image: %s
        imagePullPolicy: Always # Each build has the same tag.
        command: %s
        env:
        - {name: WRAPPER_SERVER_IMAGE, value: %q}
        - {name: OTEL_METRICS_EXPORTER, value: prometheus}
        - {name: OTEL_TRACES_EXPORTER, value: none}
        - {name: OTEL_EXPORTER_PROMETHEUS_HOST, value: 0.0.0.0}
        readinessProbe: {periodSeconds: 1, timeoutSeconds: 5, exec: {command: [%s/grpc-health-probe, -addr, "localhost:9445"]}}
`, max(d.replicas, 1), ourImage(bundle.Runner), command, wrapperImage, d.home))
	r.piping(r.kubectl("patch", "--local", "-f", "runner.yaml", "-o", "yaml", "-p", "spec: {template: "+
		"{spec: {"+strings.ReplaceAll(d.patch, "\t", " ")+"}}}")).
		kubectl("apply", "-f", "-")
	r.kubectl("expose", "deployment", "function-runner", "--port", "9445")
	r.kubectl("rollout", "status", "deployment/function-runner")
	r.address = r.kubectl("get", "service", "function-runner", "-o", "jsonpath={.spec.clusterIP}:9445")
	r.lastPod = r.pods()[0].Name
	r.await("the Service", func() bool {
		r.conn = r.dial(r.address, grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(6<<20)))
		_, err := grpc_health_v1.NewHealthClient(r.conn).Check(r.Context(), &grpc_health_v1.HealthCheckRequest{Service: "any name"})
		return err == nil
	})
	return r
}

// request gives the probe its orders.
func request(image string, orders ...string) *porchpb.EvaluateFunctionRequest {
	list := "apiVersion: config.kubernetes.io/v1\nkind: ResourceList\nitems:\n- {apiVersion: v1, kind: ConfigMap, " +
		"metadata: {name: a, namespace: old}}\n" +
		"functionConfig:\n  apiVersion: v1\n  kind: ConfigMap\n  metadata: {name: c}\n  data:\n"
	for _, order := range orders {
		key, value, _ := strings.Cut(order, "=")
		list += fmt.Sprintf("    %s: %q\n", key, value)
	}
	return &porchpb.EvaluateFunctionRequest{Image: image, ResourceList: []byte(list)}
}

// An answer is a reply's ResourceList and log, or an error's text.
type answer struct {
	code codes.Code
	text string
}

func ask(ctx context.Context, conn *grpc.ClientConn, req *porchpb.EvaluateFunctionRequest) answer {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	reply, err := porchpb.NewFunctionEvaluatorClient(conn).EvaluateFunction(ctx, req)
	return answer{status.Code(err), string(reply.GetResourceList()) + string(reply.GetLog()) + status.Convert(err).Message()}
}

func (r *runner) expect(req *porchpb.EvaluateFunctionRequest, code codes.Code, texts ...string) {
	r.Helper()
	a := ask(r.Context(), r.conn, req)
	for _, text := range append(texts, "") {
		if a.code != code || !strings.Contains(a.text, text) {
			r.Fatalf("%s: got %s: %.2000s\nwant %s with %q", req.GetImage(), a.code, a.text, code, text)
		}
	}
}

func (r *runner) eventually(req *porchpb.EvaluateFunctionRequest, text string) {
	r.Helper()
	r.await(text, func() bool { return strings.Contains(ask(r.Context(), r.conn, req).text, text) })
}

// A load is callers that repeat a call until they are stopped, or have made maxLoad.
type load struct {
	*user
	done, failed atomic.Int32
	stopped      atomic.Bool
	callers      sync.WaitGroup
}

const maxLoad = 200000

func (u *user) startLoad(callers int, call func(caller int, n int32) error) *load {
	l := &load{user: u}
	var next atomic.Int32
	for caller := range callers {
		l.callers.Go(func() {
			for n := next.Add(1); n <= maxLoad && !l.stopped.Load() && u.Context().Err() == nil; n = next.Add(1) {
				if err := call(caller, n); err != nil && u.Context().Err() == nil && l.failed.Add(1) <= 3 {
					u.Errorf("call %d: %v", n, err)
				}
				l.done.Add(1)
			}
		})
	}
	u.Cleanup(l.stop)
	return l
}

func (l *load) awaitMore(calls int32) {
	l.Helper()
	goal := l.done.Load() + calls
	l.await(fmt.Sprint(goal, " calls"), func() bool { return l.done.Load() >= goal })
}

func (l *load) stop() {
	l.stopped.Store(true)
	l.callers.Wait()
}

// echoLoad has each call check that the answer is its own.
func (r *runner) echoLoad(conns ...*grpc.ClientConn) *load {
	return r.startLoad(6, func(caller int, n int32) error {
		req := request(probeImage, fmt.Sprint("say=", n), "sleep=50ms")
		a := ask(r.Context(), conns[caller%len(conns)], req)
		if a != (answer{codes.OK, fmt.Sprintf("%ssay=%d\n", req.GetResourceList(), n)}) {
			return fmt.Errorf("%s: %s", a.code, a.text)
		}
		return nil
	})
}

func (u *user) fetch(url string) string {
	u.Helper()
	req, err := http.NewRequestWithContext(u.Context(), http.MethodGet, url, nil)
	u.must(err)
	resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	u.must(err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	u.must(err)
	return string(body)
}

func (r *runner) metrics() string {
	return r.fetch("http://" + r.pods()[0].Status.PodIP + ":9464/metrics")
}
