package evaluator_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/porchpb"
)

const messageLimit = 200

// A fixedServer answers every call with one outcome, or one error.
type fixedServer struct {
	porchpb.UnimplementedFunctionEvaluatorServer
	out    evaluator.Outcome
	err    error
	health evaluator.Health
}

func (s *fixedServer) EvaluateFunction(
	_ context.Context, request *porchpb.EvaluateFunctionRequest,
) (*porchpb.EvaluateFunctionResponse, error) {
	if s.err != nil {
		return nil, s.err
	}
	reply, err := s.out.Reply(request.GetImage(), messageLimit)
	if err != nil {
		return nil, evaluator.ToStatus(err)
	}
	return reply, nil
}

func (s *fixedServer) connect(t *testing.T) *grpc.ClientConn {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer(evaluator.MaxRequestSize(messageLimit))
	porchpb.RegisterFunctionEvaluatorServer(server, s)
	grpc_health_v1.RegisterHealthServer(server, &s.health)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestOutcomesThroughPorchsProtocol(t *testing.T) {
	type outcome = evaluator.Outcome
	const unparsed = `FAILED: failed to parse the output of function "fn": `
	const results = "apiVersion: config.kubernetes.io/v1\nkind: ResourceList\nitems: null\nresults:\n- {\"message\": \"m\"}\n"
	list := []byte(emptyList)
	for name, c := range map[string]struct {
		out, want outcome
		err       error
		wantErr   string
	}{
		"success": {out: outcome{Stdout: list, Stderr: []byte("log")}, want: outcome{Stdout: list, Stderr: []byte("log")}},
		"a long log": {
			out:  outcome{Stdout: list, Stderr: []byte(strings.Repeat("x", 500))},
			want: outcome{Stdout: list, Stderr: fmt.Appendf(nil, "%s\n[430 bytes left out]\n%[1]s", strings.Repeat("x", 35))},
		},
		"an exit code": {
			out:  outcome{Stdout: []byte(`{"results": [{"message": "m"}]}`), Stderr: []byte("why"), ExitCode: 3},
			want: outcome{Stdout: []byte(results), Stderr: []byte("why"), ExitCode: 3},
		},
		"results that contain themselves": {
			out:  outcome{Stdout: []byte("results: &r [*r]"), ExitCode: 1},
			want: outcome{ExitCode: 1},
		},
		"no data": {out: outcome{Stdout: []byte("null\n")}},
		"null items": {out: outcome{Stdout: []byte(`{"kind": "ResourceList", "results": [{"message": "m"}], "items": null}`)},
			want: outcome{Stdout: []byte(results)}},
		"a comment after the kind": {
			out:  outcome{Stdout: []byte("kind: ResourceList # a\n# b\nitems: []\n")},
			want: outcome{Stdout: []byte("kind: ResourceList # a\n# b\nitems: []\n")},
		},
		"no list": {out: outcome{Stdout: []byte("a: b")}, wantErr: unparsed + "it is not a ResourceList"},
		"two lists": {
			out:     outcome{Stdout: []byte(emptyList + "---\n" + emptyList)},
			wantErr: unparsed + "a second document begins on line 4, but the output must be one ResourceList",
		},
		"too large": {
			out:     outcome{Stdout: []byte(emptyList + strings.Repeat("\n", 201-len(emptyList)))},
			wantErr: "INFRASTRUCTURE: the function's output has 201 bytes, over the limit of 200; raise --max-request-body-size",
		},
		"our not found":     {err: evaluator.ToStatus(evaluator.Errorf(evaluator.NotFound, "no")), wantErr: "NOT_FOUND: no"},
		"our timeout":       {err: evaluator.ToStatus(context.DeadlineExceeded), wantErr: "TIMED_OUT: context deadline exceeded"},
		"our outage":        {err: evaluator.ToStatus(errors.New("down")), wantErr: "INFRASTRUCTURE: down"},
		"Porch's not found": {err: status.Error(codes.NotFound, "no"), wantErr: "NOT_FOUND: no"},
		"Porch's timeout":   {err: status.Error(codes.DeadlineExceeded, "late"), wantErr: "TIMED_OUT: late"},
		"Porch's failure":   {err: status.Error(codes.Internal, "the function failed"), wantErr: "FAILED: the function failed"},
		"a broken stream":   {err: status.Error(codes.Internal, "RST_STREAM"), wantErr: "INFRASTRUCTURE: RST_STREAM"},
	} {
		t.Run(name, func(t *testing.T) {
			server := &fixedServer{out: c.out, err: c.err}
			got, err := evaluator.Porch{Conn: server.connect(t), Image: "fn"}.Evaluate(t.Context(), evaluator.Call{})
			gotErr := ""
			if err != nil {
				gotErr = fmt.Sprintf("%s: %v", evaluator.KindOf(err), err)
			}
			if diff := cmp.Diff(c.want, got) + cmp.Diff(c.wantErr, gotErr); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestACallGetsTheCallersDeadlineIfThatIsLater(t *testing.T) {
	for deadline, want := range map[time.Duration]time.Duration{time.Minute: evaluator.DefaultTimeout, time.Hour: time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), deadline)
			defer cancel()
			if got := evaluator.CallOf(ctx, nil).Limit(); got != want {
				t.Errorf("with a deadline in %s, the limit is %s", deadline, got)
			}
		})
	}
}

func TestHealthFollowsShutdown(t *testing.T) {
	server := new(fixedServer)
	client := grpc_health_v1.NewHealthClient(server.connect(t))
	request := &grpc_health_v1.HealthCheckRequest{Service: "any"}
	before, checkErr := client.Check(t.Context(), request)
	server.health.Shutdown()
	watch, err := client.Watch(t.Context(), request)
	if err != nil {
		t.Fatal(err)
	}
	after, err := watch.Recv()
	if got := fmt.Sprint(before.GetStatus(), after.GetStatus(), checkErr, err); got != "SERVING NOT_SERVING <nil> <nil>" {
		t.Error(got)
	}
}
