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
	*executor
}

func (s porchService) EvaluateFunction(
	ctx context.Context, req *porchpb.EvaluateFunctionRequest,
) (*porchpb.EvaluateFunctionResponse, error) {
	limit := s.maxMessage
	if err := evaluator.CheckSize("request", len(req.GetResourceList()), limit); err != nil {
		return nil, err
	}
	if err := s.authorize(ctx, nil); err != nil {
		return nil, err
	}
	reserved := &reservation{budget: s.memory}
	t, err := s.begin(ctx, 0, reserved, false)
	if err != nil {
		return nil, err
	}
	defer t.end()
	defer reserved.release()
	// Accept output somewhat past the limit, so that the error can name its size.
	stdout := &process.Buffer{Limit: 4 * limit}
	in := input{stdin: [][]byte{req.GetResourceList()}, size: len(req.GetResourceList())}
	out, err := t.run(ctx, evaluator.CallOf(ctx, req), in, stdout)
	if errors.Is(err, process.ErrTooMuchOutput) {
		return nil, status.Errorf(codes.ResourceExhausted, "%v; raise --max-request-body-size", err)
	}
	if err != nil {
		return nil, toStatus(err)
	}
	// This protocol needs the output in one piece, which gRPC then copies again.
	if err := reserved.add(2 * stdout.Len()); err != nil {
		return nil, toStatus(err)
	}
	out.Stdout = stdout.Bytes()
	reply, err := out.Reply(req.GetImage(), limit)
	if err != nil {
		return nil, evaluator.ToStatus(err)
	}
	return reply, nil
}
