// Package evaluator defines what it means to run a function once: the call,
// its outcome, the kinds of error, and the client side of both gRPC protocols.
//
// An Evaluator is a filter. A function that ran to its end gives an Outcome,
// whatever its exit code; an error means that there is no outcome to judge.
package evaluator

import (
	"context"
	"io"
	"time"
)

//go:generate protoc --go_out=paths=source_relative:. --go-grpc_out=paths=source_relative:. porchpb/porch.proto wrapperpb/wrapper.proto

const (
	// DefaultTimeout is the time that kpt gives a function.
	DefaultTimeout = 5 * time.Minute
	// MaxStream bounds each of a call's input, files and output.
	MaxStream = 1 << 30
	// ChunkSize is the most that one message of a stream carries.
	ChunkSize = 256 << 10
	// MaxSilence is how long either side of a call waits for a chunk that is due.
	MaxSilence = 15 * time.Second
)

// TransferTime is how long so many bytes take on the slowest link that is put up with, of 16 KiB/s.
func TransferTime(size int) time.Duration { return time.Duration(size) * time.Second / (16 << 10) }

// An Evaluator runs one function.
type Evaluator interface {
	Evaluate(ctx context.Context, call Call) (Outcome, error)
}

// A Call is all that one run of a function receives.
type Call struct {
	Stdin []byte
	// Env holds KEY=VALUE pairs that are added to the function's environment.
	Env []string
	// Files is a tar archive that fills the pod's mounts; see MountName.
	Files []byte
	// Timeout limits the function's own running time. Zero means DefaultTimeout.
	Timeout time.Duration
	// Rank orders one caller's calls. A lower one gets a pod first, and takes it from a higher one that hangs.
	Rank int64
	// LiveStderr, if set, may be given the start of a slow function's stderr while it runs.
	LiveStderr io.Writer
	// OnAssigned, if set, hears of each pod that the call is given to.
	OnAssigned func(pod, digest string)
}

// Limit returns the time that the function may run.
func (c Call) Limit() time.Duration {
	if c.Timeout <= 0 {
		return DefaultTimeout
	}
	return c.Timeout
}
