package wrapper

import (
	"errors"
	"io"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	pb "github.com/kubectl-fnrunner/fnrunner/internal/evaluator/wrapperpb"
)

// An input is what a call has sent, in the chunks in which it arrived.
type input struct {
	stdin [][]byte
	// files is a tar archive.
	files [][]byte
	size  int
}

type received struct {
	request *pb.RunRequest
	err     error
}

// receive reads a call's input. The call holds a turn meanwhile, so it must keep sending: each chunk
// extends the deadline by the time that the slowest supported link needs for it.
func receive(stream pb.Wrapper_RunServer, reserved *reservation) (input, error) {
	// Recv cannot be interrupted, so it runs in a goroutine, which ends with the stream.
	requests := make(chan received)
	go func() {
		for {
			request, err := stream.Recv()
			select {
			case requests <- received{request: request, err: err}:
			case <-stream.Context().Done():
				return
			}
			if err != nil {
				return
			}
		}
	}()
	var in input
	deadline := time.Now().Add(evaluator.MaxSilence)
	for {
		select {
		case <-time.After(time.Until(deadline)):
			return input{}, status.Error(codes.Unavailable, "the call's input stopped arriving")
		case <-stream.Context().Done():
			return input{}, status.FromContextError(stream.Context().Err()).Err()
		case next := <-requests:
			if errors.Is(next.err, io.EOF) {
				return in, nil
			}
			if next.err != nil {
				return input{}, next.err
			}
			size, err := in.add(next.request, reserved)
			if err != nil {
				return input{}, err
			}
			left := min(time.Until(deadline)+evaluator.TransferTime(size), evaluator.MaxSilence)
			deadline = time.Now().Add(left)
		}
	}
}

// add stores one chunk, and returns its size.
func (in *input) add(request *pb.RunRequest, reserved *reservation) (int, error) {
	const overhead = 64 // Even an empty chunk takes memory.
	size := len(request.GetStdin()) + len(request.GetFiles())
	in.size += size
	if in.size+overhead*len(in.stdin) > evaluator.MaxStream {
		return 0, status.Errorf(codes.ResourceExhausted, "the input is over the limit of %d bytes", evaluator.MaxStream)
	}
	if err := reserved.add(size + overhead); err != nil {
		return 0, toStatus(err)
	}
	in.stdin = append(in.stdin, request.GetStdin())
	if files := request.GetFiles(); len(files) > 0 {
		in.files = append(in.files, files)
	}
	return size, nil
}
