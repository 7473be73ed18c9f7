package runner

import (
	"context"
	"sync"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine"
)

// warmUpTimeout is how long the warm-up may delay serving. Pods that are still starting then go on starting.
const warmUpTimeout = 30 * time.Second

// warmUp starts a pod for each configured image. It only logs a failure.
func (s *service) warmUp(ctx context.Context) {
	if !s.opts.usePods || !s.opts.warmUp {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, warmUpTimeout)
	defer cancel()
	var all sync.WaitGroup
	for _, name := range s.current.Load().config.warmImages() {
		all.Go(func() {
			if err := s.warm(ctx, engine.Name{Image: name}); err != nil {
				s.log.Warn("cannot warm up", "image", name, "error", remedies.Add(err).Error())
			}
		})
	}
	all.Wait()
}

// warm starts a function's pod, unless the function is a local binary or a script.
func (s *service) warm(ctx context.Context, name engine.Name) error {
	opened, err := s.open(ctx, name)
	if err != nil || opened.kind != podKind {
		return err
	}
	e := s.current.Load().engine
	target, err := e.Target(ctx, name, nil)
	if err != nil {
		return err
	}
	_, err = e.Warm(ctx, target, 1)
	return err
}
