package evaluator_test

import (
	"context"
	"errors"
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/porchpb"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/wrapperpb"
)

func serve(t *testing.T, register func(*grpc.Server)) evaluator.Client {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	register(server)
	go func() { _ = server.Serve(listener) }()
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close(); server.Stop() })
	return evaluator.Client{Conn: conn}
}

type porchOnly struct {
	porchpb.UnimplementedFunctionEvaluatorServer
}

func (porchOnly) EvaluateFunction(
	_ context.Context, req *porchpb.EvaluateFunctionRequest,
) (*porchpb.EvaluateFunctionResponse, error) {
	return &porchpb.EvaluateFunctionResponse{ResourceList: req.GetResourceList(), Log: []byte("log")}, nil
}

func TestFallsBackToPorchsProtocol(t *testing.T) {
	client := serve(t, func(s *grpc.Server) { porchpb.RegisterFunctionEvaluatorServer(s, porchOnly{}) })
	out, err := client.Evaluate(t.Context(), evaluator.Call{Stdin: []byte("in")})
	if err != nil || string(out.Stdout)+string(out.Stderr) != "inlog" {
		t.Errorf("got %+v, %v", out, err)
	}
	if _, err := client.Evaluate(t.Context(), evaluator.Call{Env: []string{"A=b"}}); err == nil {
		t.Error("the environment was dropped in silence")
	}
}

type cutShort struct {
	wrapperpb.UnimplementedWrapperServer
}

func (cutShort) Run(stream wrapperpb.Wrapper_RunServer) error {
	return stream.Send(&wrapperpb.RunResponse{Part: &wrapperpb.RunResponse_Stdout{Stdout: []byte("kind: ResourceList\nitems:\n")}})
}

func TestStreamWithoutExitCodeIsAFailure(t *testing.T) {
	out, err := serve(t,
		func(s *grpc.Server) { wrapperpb.RegisterWrapperServer(s, cutShort{}) }).Evaluate(t.Context(), evaluator.Call{})
	if lost, ok := errors.AsType[*evaluator.LostError](err); !ok || !lost.Started || len(out.Stdout) > 0 {
		t.Errorf("got %+v, %v", out, err)
	}
}
