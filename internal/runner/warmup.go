package runner

import (
	"context"
	"sync"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine"
)

// warmUpLimit is how long serving waits for warm-up, which then goes on behind it.
const warmUpLimit = 30 * time.Second

// warmUp starts a pod for each configured image. A failure is only logged.
func (s *service) warmUp(ctx context.Context) {
	if s.pods == nil || !s.opts.warmUp {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, warmUpLimit)
	defer cancel()
	var all sync.WaitGroup
	for _, name := range s.pods.config.Load().warmImages(s.opts) {
		all.Go(func() {
			if err := s.warm(ctx, name); err != nil {
				s.log.Warn("cannot warm up", "image", name, "error", remedies.Add(err).Error())
			}
		})
	}
	all.Wait()
}

func (s *service) warm(ctx context.Context, name string) error {
	opened, err := s.open(ctx, engine.Name{Image: name})
	inPods, needsPods := opened.Evaluator.(podFunction)
	if err != nil || !needsPods {
		return err
	}
	function, err := inPods.find(ctx)
	if err != nil {
		return err
	}
	_, err = function.Warm(ctx, 1)
	return err
}
