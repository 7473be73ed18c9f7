package evaluator

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/porchpb"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/wrapperpb"
)

// ErrBusy means that a pod had no turn for the call in time. Nothing ran.
var ErrBusy = errors.New("the pod is busy with other calls")

// A LostError means that the pod or the connection went away before the
// function's exit code arrived.
type LostError struct {
	// Started tells whether the function may have begun to run.
	Started bool
	Err     error
}

func (e *LostError) Error() string {
	return fmt.Sprintf("the connection ended before the function did: %v", e.Err)
}
func (e *LostError) Unwrap() error { return e.Err }

// A Client calls the wrapper in one pod.
type Client struct {
	Conn          grpc.ClientConnInterface
	PodUID, Token string
	// Image names the function in messages.
	Image string
	// MaxWait bounds the wait for a busy pod. Zero means no bound.
	MaxWait time.Duration
	// Compress is for a connection that may be slow.
	Compress bool
}

// Status asks the wrapper about itself. Porch's wrapper answers Unimplemented.
func (c Client) Status(ctx context.Context, req *wrapperpb.StatusRequest) (*wrapperpb.StatusResponse, error) {
	req.PodUid = c.PodUID
	return wrapperpb.NewWrapperClient(c.Conn).Status(ctx, req)
}

// Evaluate runs the function, by Porch's protocol if the pod has no other.
func (c Client) Evaluate(ctx context.Context, call Call) (Outcome, error) {
	out, started, err := c.run(ctx, call)
	if status.Code(err) == codes.Unimplemented {
		started = true
		out, err = Porch{Conn: c.Conn, Image: c.Image}.Evaluate(ctx, call)
	}
	switch {
	case err == nil:
		return out, nil
	case ctx.Err() != nil:
		return Outcome{}, context.Cause(ctx)
	case KindOf(err) != Infrastructure:
		return Outcome{}, err
	}
	switch status.Code(err) {
	case codes.ResourceExhausted:
		if !started {
			return Outcome{}, ErrBusy
		}
	case codes.Unavailable, codes.Canceled, codes.Internal:
		return Outcome{}, &LostError{Started: started, Err: err}
	}
	return Outcome{}, err
}

func (c Client) run(ctx context.Context, call Call) (out Outcome, started bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := wrapperpb.NewWrapperClient(c.Conn).Run(ctx, c.compression(call)...)
	if err != nil {
		return out, false, FromStatus(err)
	}
	go c.send(stream, call)
	// Joined at the end, since a slice that grows leaves several times its size as garbage.
	var chunks [][]byte
	size := 0
	for {
		reply, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			err = status.Error(codes.Unavailable, "no exit code arrived")
		}
		if err != nil {
			return out, started, FromStatus(err)
		}
		started = true
		chunks = append(chunks, reply.GetStdout())
		size += len(reply.GetStdout())
		out.Stderr = append(out.Stderr, reply.GetStderr()...)
		if size > MaxStream || len(out.Stderr) > MaxStream {
			return out, true, Errorf(Failed, "the function wrote more than the limit of %d bytes", MaxStream)
		}
		if exit := reply.GetExit(); exit != nil {
			out.Stdout = slices.Concat(chunks...)
			out.ExitCode = int(exit.GetCode())
			out.OutOfMemory = exit.GetOutOfMemory()
			return out, true, nil
		}
	}
}

// send stops at the first error, whose cause gRPC hands to Recv.
func (c Client) send(stream wrapperpb.Wrapper_RunClient, call Call) {
	begin := &wrapperpb.Begin{
		PodUid: c.PodUID, Token: c.Token, Env: call.Env,
		TimeoutMs: max(1, call.Limit().Milliseconds()), MaxWaitMs: c.MaxWait.Milliseconds(),
	}
	if stream.Send(&wrapperpb.RunRequest{Part: &wrapperpb.RunRequest_Begin{Begin: begin}}) != nil {
		return
	}
	for chunk := range slices.Chunk(call.Files, ChunkSize) {
		if stream.Send(&wrapperpb.RunRequest{Part: &wrapperpb.RunRequest_Files{Files: chunk}}) != nil {
			return
		}
	}
	for chunk := range slices.Chunk(call.Stdin, ChunkSize) {
		if stream.Send(&wrapperpb.RunRequest{Part: &wrapperpb.RunRequest_Stdin{Stdin: chunk}}) != nil {
			return
		}
	}
	_ = stream.CloseSend()
}

// Porch is a function behind Porch's protocol, in a pod or a runner.
type Porch struct {
	Conn       grpc.ClientConnInterface
	Image, Tag string
}

// Evaluate runs the function.
func (p Porch) Evaluate(ctx context.Context, call Call) (Outcome, error) {
	if len(call.Env) > 0 || len(call.Files) > 0 {
		return Outcome{}, errors.New("the server speaks only Porch's protocol, which carries neither environment variables nor mounts")
	}
	ctx, cancel := context.WithTimeout(ctx, call.Limit())
	defer cancel()
	reply, err := porchpb.NewFunctionEvaluatorClient(p.Conn).EvaluateFunction(ctx,
		&porchpb.EvaluateFunctionRequest{ResourceList: call.Stdin, Image: p.Image, Tag: p.Tag}, grpc.MaxCallRecvMsgSize(MaxStream))
	if err == nil {
		return Outcome{Stdout: reply.GetResourceList(), Stderr: reply.GetLog()}, nil
	}
	err = FromStatus(err)
	if e, ok := errors.AsType[*Error](err); ok && e.Kind == Failed && e.Outcome.ExitCode != 0 {
		return e.Outcome, nil
	}
	return Outcome{}, err
}
