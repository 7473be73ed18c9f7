package plugin_test

import (
	"context"
	"net"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/porchpb"
	"github.com/kubectl-fnrunner/fnrunner/plugin"
)

type silentRunner struct {
	porchpb.UnimplementedFunctionEvaluatorServer
}

func (silentRunner) EvaluateFunction(
	ctx context.Context, _ *porchpb.EvaluateFunctionRequest,
) (*porchpb.EvaluateFunctionResponse, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestTimeoutAtARunnerIsInOurWords(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	porchpb.RegisterFunctionEvaluatorServer(server, silentRunner{})
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	streams, _, _, stderr := genericiooptions.NewTestIOStreams()
	args := []string{"kubectl-fnrunner", "run", "f:v1", "--runner", listener.Addr().String(), "--timeout", "200ms"}
	status := plugin.Run(t.Context(), streams, args)
	want := "gave no answer within 200ms, which counts the pod's start and the wait for a busy pod too; raise --timeout"
	if status != 1 || !strings.Contains(stderr.String(), want) {
		t.Errorf("got exit status %d and %q", status, stderr)
	}
}
