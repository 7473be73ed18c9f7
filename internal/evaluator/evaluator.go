// Package evaluator defines what it means to run a function once.
//
// An Evaluator takes a Call, which is stdin with some variables and files. A function that ran to its end gives an
// Outcome, whatever its exit code. An error means that there is no outcome, and its Kind says whose fault that is.
// A local process, a pod and a runner are all Evaluators.
//
// The rules for judging an Outcome are here too, so that every program applies the same ones: HasData says what
// counts as no output, and Result.IsError which results are failures.
//
// There are two gRPC protocols. Client speaks fnrunner's own, which streams, and carries variables, files and the
// exit code. Porch speaks Porch's, which has one request and one reply, and reports any failure as a status.
//
// The wrapper imports this package, so it must import nothing from k8s.io or sigs.k8s.io.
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
	// MaxStream is the limit on a call's input, on its files and on its output, in bytes.
	MaxStream = 1 << 30
	// ChunkSize is the most bytes that one message of a stream carries.
	ChunkSize = 256 << 10
	// MaxSilence is how long either side of a call waits for the next chunk.
	MaxSilence = 15 * time.Second
)

// TransferTime returns how long size bytes take at 16 KiB/s, the slowest link that the timeouts allow for.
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
	// Rank orders one caller's calls. A call of lower rank gets a pod first.
	Rank int64
	// LiveStderr, if set, may be given the start of a slow function's stderr while it runs.
	LiveStderr io.Writer
	// OnAssigned, if set, is called with each pod that the call is sent to.
	OnAssigned func(pod, digest string)
}

// Limit returns the time that the function may run.
func (c Call) Limit() time.Duration {
	if c.Timeout <= 0 {
		return DefaultTimeout
	}
	return c.Timeout
}
