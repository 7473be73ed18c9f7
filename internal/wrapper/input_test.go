package wrapper

import (
	"context"
	"io"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	pb "github.com/kubectl-fnrunner/fnrunner/internal/evaluator/wrapperpb"
)

// A pacedStream delivers chunks of one size at a fixed interval.
type pacedStream struct {
	pb.Wrapper_RunServer
	ctx          context.Context
	interval     time.Duration
	size, chunks int
}

func (s *pacedStream) Context() context.Context { return s.ctx }

func (s *pacedStream) Recv() (*pb.RunRequest, error) {
	if s.chunks == 0 {
		return nil, io.EOF
	}
	s.chunks--
	select {
	case <-time.After(s.interval):
		return &pb.RunRequest{Part: &pb.RunRequest_Stdin{Stdin: make([]byte, s.size)}}, nil
	case <-s.ctx.Done():
		return nil, s.ctx.Err()
	}
}

func TestAnUploadMustKeepUp(t *testing.T) {
	for name, c := range map[string]struct {
		stream pacedStream
		code   codes.Code
		took   time.Duration
	}{
		"the slowest link": {stream: pacedStream{interval: time.Second, size: 16 << 10, chunks: 100}, took: 100 * time.Second},
		"a stall": {
			stream: pacedStream{interval: time.Hour, size: 1, chunks: 1}, code: codes.Unavailable, took: evaluator.MaxSilence,
		},
		"a trickle": {
			stream: pacedStream{interval: time.Second, size: 1, chunks: 100}, code: codes.Unavailable, took: evaluator.MaxSilence,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c.stream.ctx = t.Context()
				begun := time.Now()
				_, err := receive(&c.stream, &reservation{budget: newMemoryBudget(math.MaxInt64)})
				if took := time.Since(begun).Round(time.Second); status.Code(err) != c.code || took != c.took {
					t.Errorf("got %v after %s", err, took)
				}
			})
		})
	}
}
