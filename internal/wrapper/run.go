package wrapper

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	pb "github.com/kubectl-fnrunner/fnrunner/internal/evaluator/wrapperpb"
	"github.com/kubectl-fnrunner/fnrunner/internal/version"
)

// runService serves fnrunner's own protocol.
type runService struct {
	pb.UnimplementedWrapperServer
	fn *function
}

func (s runService) Status(_ context.Context, req *pb.StatusRequest) (*pb.StatusResponse, error) {
	if err := s.checkPod(req.GetPodUid()); err != nil {
		return nil, err
	}
	if req.GetKeepWarm() {
		if err := s.fn.gate.admit(); err != nil {
			return nil, err
		}
		s.fn.gate.dismiss()
	}
	active, left := s.fn.gate.state()
	reply := &pb.StatusResponse{Version: version.Version, CallsServed: s.fn.served.Load(), CallsActive: int32(active)}
	if s.fn.idleTimeout > 0 {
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
	if err := s.fn.authorize(stream.Context(), begin); err != nil {
		return err
	}
	out, err := s.takeTurn(stream, begin)
	if err != nil {
		return err
	}
	for chunk := range slices.Chunk(out.Stdout, evaluator.ChunkSize) {
		if err := stream.Send(&pb.RunResponse{Part: &pb.RunResponse_Stdout{Stdout: chunk}}); err != nil {
			return err
		}
	}
	for chunk := range slices.Chunk(out.Stderr, evaluator.ChunkSize) {
		if err := stream.Send(&pb.RunResponse{Part: &pb.RunResponse_Stderr{Stderr: chunk}}); err != nil {
			return err
		}
	}
	exit := &pb.Exit{Code: int32(out.ExitCode), OutOfMemory: out.OutOfMemory}
	return stream.Send(&pb.RunResponse{Part: &pb.RunResponse_Exit{Exit: exit}})
}

// takeTurn reads the input only once the call has its turn, so that waiting
// calls cost no memory, and ends the turn before the reply is sent.
func (s runService) takeTurn(stream pb.Wrapper_RunServer, begin *pb.Begin) (out evaluator.Outcome, err error) {
	leave, err := s.fn.gate.enter(stream.Context(), time.Duration(begin.GetMaxWaitMs())*time.Millisecond)
	if err != nil {
		return out, err
	}
	defer leave()
	if err := stream.Send(&pb.RunResponse{Part: &pb.RunResponse_Accepted{Accepted: &pb.Accepted{}}}); err != nil {
		return out, err
	}
	call := evaluator.Call{Env: begin.GetEnv(), Timeout: time.Duration(begin.GetTimeoutMs()) * time.Millisecond}
	if begin.GetLiveStderr() {
		call.LiveStderr = liveStderr{stream: stream}
	}
	call.Stdin, call.Files, err = receive(stream)
	if err != nil {
		return out, err
	}
	if out, err = s.fn.run(stream.Context(), call, evaluator.MaxStream); err != nil {
		return out, evaluator.ToStatus(err)
	}
	return out, nil
}

// liveStderr is written to only while the call's own goroutine waits for the function.
type liveStderr struct{ stream pb.Wrapper_RunServer }

func (l liveStderr) Write(text []byte) (int, error) {
	return len(text), l.stream.Send(&pb.RunResponse{Part: &pb.RunResponse_LiveStderr{LiveStderr: text}})
}

func (s runService) checkPod(uid string) error {
	if uid != "" && s.fn.podUID != "" && uid != s.fn.podUID {
		return status.Errorf(codes.Unavailable, "the call is for pod %s, and this is pod %s", uid, s.fn.podUID)
	}
	return nil
}
