package evaluator

import (
	"compress/flate"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/status"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/wrapperpb"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// ErrBusy means that the pod stayed busy with other calls for MaxWait. The function did not run.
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

// errSilent means that the wrapper's next message is overdue.
var errSilent = errors.New("the pod has stopped answering")

// replySlack is how long after the function's timeout the reply may still arrive, as on a busy node.
const replySlack = 6 * time.Second

// A Client calls the wrapper in one pod.
type Client struct {
	Conn          grpc.ClientConnInterface
	PodUID, Token string
	// Image names the function in messages.
	Image string
	// MaxWait bounds the wait for a busy pod. Zero means no bound.
	MaxWait time.Duration
	// ExpectBusy holds the input back until the call has its turn, so that a refusal wastes no upload.
	ExpectBusy bool
	// Compress enables gzip for large calls. Set it if the connection may be slow.
	Compress bool
}

// Status asks the wrapper about itself. Porch's wrapper answers Unimplemented.
func (c Client) Status(ctx context.Context, req *wrapperpb.StatusRequest) (*wrapperpb.StatusResponse, error) {
	req.PodUid = c.PodUID
	return wrapperpb.NewWrapperClient(c.Conn).Status(ctx, req)
}

// Evaluate runs the function. It falls back to Porch's protocol if the pod runs Porch's wrapper.
func (c Client) Evaluate(ctx context.Context, call Call) (Outcome, error) {
	out, started, err := c.run(ctx, call)
	if status.Code(err) == codes.ResourceExhausted && started {
		return Outcome{}, &problem.Error{Reason: problem.OutOfMemory, Err: err}
	}
	if status.Code(err) == codes.FailedPrecondition {
		return Outcome{}, &problem.Error{Reason: problem.NetworkNotBlocked, Err: err}
	}
	if status.Code(err) == codes.Unimplemented {
		started = true
		out, err = Porch{Conn: c.Conn, Image: c.Image}.Evaluate(ctx, call)
	}
	switch {
	case err == nil:
		return out, nil
	case ctx.Err() != nil:
		return Outcome{}, context.Cause(ctx)
	case errors.Is(err, errSilent) && started:
		return Outcome{}, problem.Errorf(problem.ConnectionStalled, "the connection to the pod has stalled: "+
			"its answer is overdue, and a function that ran past its %s would have been reported", call.Limit())
	case errors.Is(err, errSilent):
		return Outcome{}, &LostError{Err: err}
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

// run makes a call in fnrunner's protocol. Each of the wrapper's messages has a deadline, and a late one causes errSilent.
func (c Client) run(ctx context.Context, call Call) (out Outcome, started bool, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	overdue := time.AfterFunc(c.MaxWait+MaxSilence, func() { cancel(errSilent) })
	defer overdue.Stop()
	if c.MaxWait == 0 {
		overdue.Stop()
	}
	failure := func(err error) error {
		if errors.Is(context.Cause(ctx), errSilent) {
			return errSilent
		}
		if errors.Is(err, io.EOF) {
			err = status.Error(codes.Unavailable, "no exit code arrived")
		}
		return FromStatus(err)
	}
	stream, err := wrapperpb.NewWrapperClient(c.Conn).Run(ctx, c.compression(call)...)
	if err != nil {
		return out, false, failure(err)
	}
	accepted := make(chan struct{})
	go c.send(stream, call, accepted)
	var reply response
	for reply.exit == nil {
		message, err := stream.Recv()
		if err != nil {
			return out, started, failure(err)
		}
		if live := message.GetLiveStderr(); len(live) > 0 && call.LiveStderr != nil {
			_, _ = call.LiveStderr.Write(live)
			continue
		}
		if started {
			overdue.Reset(MaxSilence + TransferTime(ChunkSize))
		} else {
			started = true
			close(accepted)
			overdue.Reset(call.UploadTime() + call.Limit() + replySlack)
		}
		if err := reply.add(message); err != nil {
			return out, true, err
		}
	}
	return reply.outcome(), true, nil
}

// UploadTime returns the time allowed for sending the call's input. A small input may use the slowest supported
// link. A large one gets an eighth of that time, so that a stalled connection is still noticed reasonably soon.
func (c Call) UploadTime() time.Duration {
	size := len(c.Stdin) + len(c.Files)
	return max(min(TransferTime(size), MaxSilence), TransferTime(size)/8)
}

// A response collects the wrapper's messages.
type response struct {
	// stdout is joined at the end, since a slice that grows leaves several times its size as garbage.
	stdout     [][]byte
	stdoutSize int
	stderr     []byte
	exit       *wrapperpb.Exit
}

func (r *response) add(message *wrapperpb.RunResponse) error {
	r.stdout = append(r.stdout, message.GetStdout())
	r.stdoutSize += len(message.GetStdout())
	r.stderr = append(r.stderr, message.GetStderr()...)
	r.exit = message.GetExit()
	if r.stdoutSize > MaxStream || len(r.stderr) > MaxStream {
		return Errorf(Failed, "the function wrote more than the limit of %d bytes", MaxStream)
	}
	return nil
}

func (r *response) outcome() Outcome {
	return Outcome{
		Stdout:      slices.Concat(r.stdout...),
		Stderr:      r.stderr,
		ExitCode:    int(r.exit.GetCode()),
		OutOfMemory: r.exit.GetOutOfMemory(),
		CPUTime:     time.Duration(r.exit.GetCpuTimeUs()) * time.Microsecond,
	}
}

// send streams the call to the wrapper. It stops at the first error, which gRPC also reports to Recv.
func (c Client) send(stream wrapperpb.Wrapper_RunClient, call Call, accepted <-chan struct{}) {
	begin := &wrapperpb.Begin{
		PodUid:     c.PodUID,
		Token:      c.Token,
		Env:        call.Env,
		TimeoutMs:  max(1, call.Limit().Milliseconds()),
		MaxWaitMs:  c.MaxWait.Milliseconds(),
		LiveStderr: call.LiveStderr != nil,
	}
	if stream.Send(&wrapperpb.RunRequest{Part: &wrapperpb.RunRequest_Begin{Begin: begin}}) != nil {
		return
	}
	if c.ExpectBusy {
		select {
		case <-accepted:
		case <-stream.Context().Done():
			return
		}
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

// compressFrom is the smallest input that is compressed. Below it, setting up gzip takes longer than sending the data.
const compressFrom = 32 << 10

// CompressFast selects gzip's fastest level for gRPC. That affects the whole process, so only a main function may call it.
func CompressFast() {
	_ = gzip.SetLevel(flate.BestSpeed) // The level is valid.
}

// compression returns the option that compresses a large call. The server then compresses its reply too.
func (c Client) compression(call Call) []grpc.CallOption {
	if !c.Compress || len(call.Stdin)+len(call.Files) < compressFrom {
		return nil
	}
	return []grpc.CallOption{grpc.UseCompressor(gzip.Name)}
}
