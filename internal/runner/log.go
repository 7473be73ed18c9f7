package runner

import (
	"io"
	"log/slog"

	"github.com/go-logr/logr"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

const (
	// logContents is the --log-level from which whole ResourceLists are logged, as in Porch.
	logContents = 4
	// maxVerbosity caps -v. Above it, client-go logs the bodies of requests, which may hold a Secret.
	maxVerbosity = 6
)

// newLoggers returns the runner's own log, which follows Porch's --log-level, and the
// logger of the engine, the registry lookups and client-go, which follows -v. Both write JSON.
func newLoggers(stderr io.Writer, o *options) (*slog.Logger, logr.Logger) {
	levels := []slog.Level{slog.LevelError, slog.LevelWarn, slog.LevelInfo, slog.LevelDebug}
	level := levels[min(max(o.logLevel, 0), len(levels)-1)]
	// logr writes V(n) at the slog level -n.
	libraryLevel := max(level, slog.LevelInfo)
	if o.verbosity > 0 {
		libraryLevel = slog.Level(-min(o.verbosity, maxVerbosity))
	}
	own := slog.NewJSONHandler(stderr, &slog.HandlerOptions{Level: level})
	library := slog.NewJSONHandler(stderr, &slog.HandlerOptions{Level: libraryLevel})
	return slog.New(own), logr.FromSlogHandler(library)
}

func (s *service) logError(message string, err error) {
	s.log.Error(message, "error", remedies.Add(kube.Explain(err)).Error())
}

// warnOnce logs a template's warning once, and not for each function that uses the template.
func (s *service) warnOnce(warning string) {
	s.warnedMu.Lock()
	defer s.warnedMu.Unlock()
	if _, isRepeated := s.warned.Get(warning); !isRepeated {
		s.warned.Add(warning, true)
		s.log.Warn(warning)
	}
}

// observe logs and counts the pool's events.
func (s *service) observe(event pool.Event) {
	switch {
	case event.Kind == pool.Created:
		s.telemetry.coldStarts.Inc()
		s.log.Info("created a pod", "image", event.Image, "pod", event.Pod)
	case event.Kind == pool.Busy:
		s.log.Debug("waiting for a busy pod; --max-parallel-pods-per-function allows more",
			"image", event.Image, "pod", event.Pod)
	case event.Obstacle != "":
		s.log.Warn("waiting for a pod", "image", event.Image, "pod", event.Pod, "reason", event.Obstacle)
	}
}
