package wrapper

import (
	"errors"
	"io"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	pb "github.com/kubectl-fnrunner/fnrunner/internal/evaluator/wrapperpb"
)

// An upload is a call's input, in the chunks in which it came.
type upload struct {
	stdin [][]byte
	files [][]byte
	size  int
}

type received struct {
	request *pb.RunRequest
	err     error
}

// receive reads a call's input, for which the caller holds a turn. Each chunk
// earns it some time, so one that stalls or trickles soon loses the turn.
func receive(stream pb.Wrapper_RunServer) (stdin, files []byte, err error) {
	// Recv cannot be interrupted, but returns once the call has ended.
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
	var u upload
	deadline := time.Now().Add(evaluator.MaxSilence)
	for {
		select {
		case <-time.After(time.Until(deadline)):
			return nil, nil, status.Error(codes.Unavailable, "the call's input stopped arriving")
		case <-stream.Context().Done():
			return nil, nil, status.FromContextError(stream.Context().Err()).Err()
		case next := <-requests:
			if errors.Is(next.err, io.EOF) {
				return slices.Concat(u.stdin...), slices.Concat(u.files...), nil
			}
			if next.err != nil {
				return nil, nil, next.err
			}
			size, err := u.add(next.request)
			if err != nil {
				return nil, nil, err
			}
			left := min(time.Until(deadline)+evaluator.TransferTime(size), evaluator.MaxSilence)
			deadline = time.Now().Add(left)
		}
	}
}

func (u *upload) add(request *pb.RunRequest) (size int, err error) {
	u.stdin = append(u.stdin, request.GetStdin())
	u.files = append(u.files, request.GetFiles())
	size = len(request.GetStdin()) + len(request.GetFiles())
	u.size += max(size, 64) // an empty chunk takes memory too
	if u.size > maxInput() {
		return 0, status.Errorf(codes.ResourceExhausted,
			"the input is over the limit of %d bytes, which is half of the pod's memory, or 1 GiB", maxInput())
	}
	return size, nil
}
