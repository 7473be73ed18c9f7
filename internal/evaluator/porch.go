package evaluator

import (
	"context"
	"errors"

	"google.golang.org/grpc"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/porchpb"
)

// Porch is an Evaluator that calls a pod or a runner with Porch's protocol.
type Porch struct {
	Conn       grpc.ClientConnInterface
	Image, Tag string
}

// Evaluate runs the function. The protocol reports a non-zero exit code or empty output as an error,
// which Evaluate turns back into an Outcome.
func (p Porch) Evaluate(ctx context.Context, call Call) (Outcome, error) {
	if len(call.Env) > 0 || len(call.Files) > 0 {
		return Outcome{}, errors.New("the server speaks only Porch's protocol, " +
			"which carries neither environment variables nor mounts")
	}
	ctx, cancel := context.WithTimeout(ctx, call.Limit())
	defer cancel()
	request := &porchpb.EvaluateFunctionRequest{ResourceList: call.Stdin, Image: p.Image, Tag: p.Tag}
	reply, err := porchpb.NewFunctionEvaluatorClient(p.Conn).EvaluateFunction(ctx, request, grpc.MaxCallRecvMsgSize(MaxStream))
	if err == nil {
		return Outcome{Stdout: reply.GetResourceList(), Stderr: reply.GetLog()}, nil
	}
	err = FromStatus(err)
	if e, ok := errors.AsType[*Error](err); ok && e.Kind == Failed && (e.Outcome.ExitCode != 0 || e.silent) {
		return e.Outcome, nil
	}
	return Outcome{}, err
}
