package wrapper

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	pb "github.com/kubectl-fnrunner/fnrunner/internal/evaluator/wrapperpb"
	"github.com/kubectl-fnrunner/fnrunner/internal/process"
	"github.com/kubectl-fnrunner/fnrunner/internal/version"
)

// runService serves fnrunner's own protocol.
type runService struct {
	pb.UnimplementedWrapperServer
	*executor
}

func (s runService) Status(_ context.Context, req *pb.StatusRequest) (*pb.StatusResponse, error) {
	if err := s.checkPod(req.GetPodUid()); err != nil {
		return nil, err
	}
	if req.GetKeepWarm() {
		if err := s.gate.admit(); err != nil {
			return nil, err
		}
		s.gate.dismiss()
	}
	active, left := s.gate.state()
	reply := &pb.StatusResponse{Version: version.Version, CallsServed: s.served.Load(), CallsActive: int32(active)}
	if s.idleTimeout > 0 {
		reply.RetiresInMs = new(max(0, left.Milliseconds()))
	}
	return reply, nil
}

func (s runService) Run(stream pb.Wrapper_RunServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	begin := first.GetBegin()
	if begin == nil {
		return status.Error(codes.InvalidArgument, "a call must start with Begin")
	}
	if err := s.checkPod(begin.GetPodUid()); err != nil {
		return err
	}
	if err := s.authorize(stream.Context(), begin); err != nil {
		return err
	}
	reserved := &reservation{budget: s.memory}
	maxWait := time.Duration(begin.GetMaxWaitMs()) * time.Millisecond
	t, err := s.begin(stream.Context(), maxWait, reserved, len(begin.GetEnv()) > 0)
	if err != nil {
		return err
	}
	endTurn := sync.OnceFunc(t.end)
	defer endTurn()
	defer reserved.release()

	stdout := new(process.Buffer)
	out, err := serveCall(stream, begin, t, stdout)
	if err != nil {
		return err
	}
	// Let the next call run while a small reply is sent. Make it wait for a large one, since two might not fit in memory.
	if !reserved.isLarge() {
		endTurn()
	}
	if err := sendOutput(stream, stdout.Chunks, out.Stderr); err != nil {
		return err
	}
	reserved.release()
	endTurn()
	exit := &pb.Exit{Code: int32(out.ExitCode), OutOfMemory: out.OutOfMemory, CpuTimeUs: out.CPUTime.Microseconds()}
	return stream.Send(&pb.RunResponse{Part: &pb.RunResponse_Exit{Exit: exit}})
}

// serveCall accepts a call that has its turn, reads its input and runs the function.
// The input is not read earlier, so that waiting calls take no memory.
func serveCall(stream pb.Wrapper_RunServer, begin *pb.Begin, t *turn, stdout *process.Buffer) (evaluator.Outcome, error) {
	if err := stream.Send(&pb.RunResponse{Part: &pb.RunResponse_Accepted{Accepted: &pb.Accepted{}}}); err != nil {
		return evaluator.Outcome{}, err
	}
	in, err := receive(stream, t.reserved)
	if err != nil {
		return evaluator.Outcome{}, err
	}
	call := evaluator.Call{Env: begin.GetEnv(), Timeout: time.Duration(begin.GetTimeoutMs()) * time.Millisecond}
	if begin.GetLiveStderr() {
		call.LiveStderr = liveStderr{stream: stream}
	}
	out, err := t.run(stream.Context(), call, in, stdout)
	if err != nil {
		stdout.Chunks = nil
		return evaluator.Outcome{}, toStatus(err)
	}
	return out, nil
}

// sendOutput sends stdout and stderr. It drops each chunk of stdout once that is sent, to free its memory.
func sendOutput(stream pb.Wrapper_RunServer, stdout [][]byte, stderr []byte) error {
	for i, chunk := range stdout {
		if err := stream.Send(&pb.RunResponse{Part: &pb.RunResponse_Stdout{Stdout: chunk}}); err != nil {
			return err
		}
		stdout[i] = nil
	}
	for chunk := range slices.Chunk(stderr, evaluator.ChunkSize) {
		if err := stream.Send(&pb.RunResponse{Part: &pb.RunResponse_Stderr{Stderr: chunk}}); err != nil {
			return err
		}
	}
	return nil
}

// toStatus is evaluator.ToStatus, with the codes by which evaluator.Client recognizes the wrapper's own failures.
func toStatus(err error) error {
	if _, isOverBudget := errors.AsType[overBudgetError](err); isOverBudget {
		return status.Error(codes.ResourceExhausted, err.Error())
	}
	if errors.Is(err, process.ErrNetworkNotBlocked) {
		return status.Error(codes.FailedPrecondition, err.Error())
	}
	return evaluator.ToStatus(err)
}

// liveStderr sends stderr while the function runs. Only the call's own goroutine writes to it, as gRPC requires.
type liveStderr struct{ stream pb.Wrapper_RunServer }

func (l liveStderr) Write(text []byte) (int, error) {
	return len(text), l.stream.Send(&pb.RunResponse{Part: &pb.RunResponse_LiveStderr{LiveStderr: text}})
}

// checkPod refuses a call that is meant for another pod, as when a pod's name or address was reused.
func (s runService) checkPod(uid string) error {
	if uid != "" && s.podUID != "" && uid != s.podUID {
		return status.Errorf(codes.Unavailable, "the call is for pod %s, and this is pod %s", uid, s.podUID)
	}
	return nil
}
