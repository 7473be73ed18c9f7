//go:build unix

package runner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/porchpb"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// start runs a runner without pods, whose one function is a shell.
func start(t *testing.T) (client porchpb.FunctionEvaluatorClient, stop func()) {
	t.Setenv("KUBECONFIG", "absent")
	dir := t.TempDir()
	must(0, os.Symlink("/bin/sh", filepath.Join(dir, "sh")))
	const config = "functions: [{function: sh, images: ['sh:v1.2.0']}, {function: absent, images: ['gone:v1']}]"
	must(0, os.WriteFile(filepath.Join(dir, "config.yaml"), []byte(config), 0o600))
	listener := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	must(0, listener.Close())
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() {
		// The guard refuses this prefix, so no registry is asked.
		done <- Run(ctx, io.Discard, []string{"-port", port, "--disable-runtimes=pod,unknown", "--functions", dir,
			"-config=" + dir + "/config.yaml",
			"--default-image-prefix", listener.Addr().String() + "/fn", "--max-request-body-size=500", "--shutdown-delay=0"})
	}()
	conn := must(
		grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithDefaultCallOptions(grpc.WaitForReady(true))),
	)
	return porchpb.NewFunctionEvaluatorClient(conn), func() { cancel(); must(0, errors.Join(conn.Close(), <-done)) }
}

func TestExecutableEvaluator(t *testing.T) {
	client, stop := start(t)
	defer stop()
	const ok = "echo kind: ResourceList"
	for _, c := range []struct {
		image, tag, execPath, script string
		code                         codes.Code
		text                         string
	}{
		{"sh:v1.2.0", "", "", ok, codes.OK, ""},
		{"sh", "^1", "", ok, codes.OK, ""},
		{"", "", "sh", ok, codes.OK, ""},
		{"sh:v1.2.1", "", "", ok, codes.NotFound, "no binary"},
		{"gone:v1", "", "", ok, codes.NotFound, "no binary"},
		{"", "", "../../../../../bin/sh", ok, codes.InvalidArgument, "not below --functions"},
		{"No Name", "", "", ok, codes.InvalidArgument, "not an image name"},
		{"sh:v1.2.0", "", "", ok + "; echo 'results: [bad]'; echo why >&2; exit 4", codes.Internal, "exit code 4\n" +
			"[info]: bad\nstderr: why"},
		{"sh:v1.2.0", "", "", `printf '# c\n  items: []\n  kind: ResourceList\n---\n'`, codes.OK, ""},
		{"sh:v1.2.0", "", "", ok + "; echo 'items: [a'", codes.Internal, `/fn/sh:v1.2.0": yaml: line`},
		{"sh:v1.2.0", "", "", ok + "; echo ---; " + ok, codes.Internal, "a second document begins on line 2"},
		{"sh:v1.2.0", "", "", ok + "; printf %600s", codes.ResourceExhausted, "has 619 bytes"},
		// These are gRPC's words, from before it reads the message.
		{"sh:v1.2.0", "", "", strings.Repeat("#", 3<<20), codes.ResourceExhausted, "larger than max"},
	} {
		_, err := client.EvaluateFunction(t.Context(),
			&porchpb.EvaluateFunctionRequest{Image: c.image, Tag: c.tag, ExecPath: c.execPath, ResourceList: []byte(c.script)})
		message := status.Convert(err).Message()
		if status.Code(err) != c.code || !strings.Contains(message, c.text) || strings.Contains(message, "rpc error") {
			t.Errorf("%s, %.80q: got %v", c.image, c.script, err)
		}
	}
}

func TestTraceIsContinuedAndHandedOn(t *testing.T) {
	const id = "0123456789abcdef" // 16 bytes, which the export holds as they are
	parent := fmt.Sprintf("00-%x-00000000000000aa-01", id)
	incoming := metadata.NewIncomingContext(t.Context(), metadata.Pairs("traceparent", parent))
	ctx, _ := must(newTelemetry(t.Context())).startSpan(incoming, "call")
	if sent, _ := metadata.FromOutgoingContext(ctx); fmt.Sprint(sent.Get("traceparent")) != "["+parent+"]" {
		t.Errorf("the pod would get %v", sent)
	}

	var exported atomic.Bool
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		exported.Store(strings.Contains(string(must(io.ReadAll(r.Body))), id))
	}))
	defer collector.Close()
	t.Setenv("OTEL_TRACES_EXPORTER", "otlp")
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.URL)
	client, stop := start(t)
	must(client.EvaluateFunction(metadata.AppendToOutgoingContext(t.Context(), "traceparent", parent),
		&porchpb.EvaluateFunctionRequest{Image: "sh:v1.2.0", ResourceList: []byte("echo kind: ResourceList")}))
	stop()
	if !exported.Load() {
		t.Error("no span of the caller's trace was exported")
	}
}

func TestPorchsFlagsAreKnown(t *testing.T) {
	t.Setenv("WRAPPER_SERVER_IMAGE", "wrapper")
	for _, dashes := range []string{"-", "--"} {
		var args []string
		for flag := range strings.FieldsSeq(`port=1 disable-runtimes=exec log-level=5 functions=f config=
			pod-cache-config=p function-pod-template=t warm-up-pod-cache=false
			pod-namespace=n pod-ttl=1m scan-interval=1s enable-private-registries enable-private-registries-tls
			enable-private-registry enable-private-registry-tls
			registry-auth-secret-path=p registry-auth-secret-name=n tls-secret-path=p max-request-body-size=1 max-waitlist-length=1
			max-parallel-pods-per-function=2 default-image-prefix=r.test/ max-grpc-retries=0`) {
			args = append(args, dashes+flag)
		}
		if _, err := parseOptions(args, io.Discard); err != nil {
			t.Error(err)
		}
	}
	if _, err := newBinaries(must(parseOptions([]string{"--config=absent"}, io.Discard))); err == nil {
		t.Error("a config that was named and is missing must be fatal")
	}
}

func TestRefusedLookUpIsTriedOnceMoreWithNewCredentials(t *testing.T) {
	file := filepath.Join(t.TempDir(), "config.json")
	var seen []string
	_, err := withCredentials(
		&registry{opts: &options{privateRegistries: true, authSecretPath: file}},
		func(credentials []image.Credential) (int, error) {
			seen = append(seen, fmt.Sprint(len(credentials)))
			must(0, os.WriteFile(file, []byte(`{"auths": {"r.test": {}}}`), 0o600))
			return 0, problem.New(problem.ImageDenied, "denied")
		},
	)
	if err == nil || fmt.Sprint(seen) != "[0 1]" {
		t.Errorf("got %v after %v", err, seen)
	}
}
