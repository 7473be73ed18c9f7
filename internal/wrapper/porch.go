package wrapper

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/porchpb"
	"github.com/kubectl-fnrunner/fnrunner/internal/process"
)

// porchService serves Porch's protocol.
type porchService struct {
	porchpb.UnimplementedFunctionEvaluatorServer
	fn *function
}

func (s porchService) EvaluateFunction(
	ctx context.Context, req *porchpb.EvaluateFunctionRequest,
) (*porchpb.EvaluateFunctionResponse, error) {
	limit := s.fn.maxMessage
	if err := evaluator.CheckSize("request", len(req.GetResourceList()), limit); err != nil {
		return nil, err
	}
	if err := s.fn.authorize(ctx, nil); err != nil {
		return nil, err
	}
	leave, err := s.fn.gate.enter(ctx, 0)
	if err != nil {
		return nil, err
	}
	defer leave()
	// Output somewhat past the limit is read on, so that the error can name its size.
	out, err := s.fn.run(ctx, evaluator.CallOf(ctx, req), 4*limit)
	if errors.Is(err, process.ErrTooMuchOutput) {
		return nil, status.Errorf(codes.ResourceExhausted, "%v; raise --max-request-body-size", err)
	}
	if err != nil {
		return nil, evaluator.ToStatus(err)
	}
	reply, err := out.Reply(req.GetImage(), req.GetResourceList(), limit)
	if err != nil {
		return nil, evaluator.ToStatus(err)
	}
	return reply, nil
}
