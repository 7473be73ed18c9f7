package webhook

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/templates"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// audit logs the one line about an admission, and returns the same facts as annotations for the API server's audit log.
// It is called for the step that refuses a pod, or else for the final one.
func (a *admitter) audit(ctx context.Context, s step, r *review, refusal error) map[string]string {
	facts := []slog.Attr{
		slog.String("verdict", verdictOf(refusal)),
		slog.String("user", r.UserInfo.Username),
		slog.String("namespace", r.Namespace),
		slog.String("image", podspec.Image(r.pod)),
		slog.String("digest", r.digest),
	}
	if refusal != nil {
		facts = append(facts, slog.String("reason", reasonOf(refusal)))
	}
	// A pod that a mutating step refuses has no isolation yet, so there is nothing to say about that.
	loosened := []string{}
	if s.isFinal {
		verdict := admission.Judge(r.pod)
		facts = append(facts, slog.String("isolation", verdict.Isolation()))
		for _, exemption := range verdict.Exemptions {
			loosened = append(loosened, exemption.What)
		}
	}

	annotations := map[string]string{"loosened": strings.Join(loosened, "; "), "violations": strings.Join(r.violations, "; ")}
	for _, fact := range facts {
		annotations[fact.Key] = fact.Value.String()
	}
	maps.DeleteFunc(annotations, func(_, value string) bool { return value == "" })

	facts = append(facts,
		slog.String("step", s.name),
		slog.String("pod", cmp.Or(r.pod.Name, r.pod.GenerateName)),
		slog.Bool("dryRun", r.in.IsDryRun),
		slog.Any("loosened", loosened),
		slog.Any("violations", append([]string{}, r.violations...)),
	)
	if owner := metav1.GetControllerOf(r.pod); owner != nil {
		facts = append(facts, slog.String("owner", owner.Kind+"/"+owner.Name))
	}
	if refusal != nil {
		facts = append(facts, slog.String("error", refusal.Error()))
	}
	a.log.LogAttrs(ctx, slog.LevelInfo, "admission", facts...)
	return annotations
}

func verdictOf(refusal error) string {
	if refusal != nil {
		return "refused"
	}
	return "admitted"
}

// reasonOf returns one of a fixed set of words, so that a metric can have it as a label.
func reasonOf(refusal error) string {
	if reason := problem.ReasonOf(refusal); reason != "" {
		return string(reason)
	}
	if _, ok := errors.AsType[templating.Findings](refusal); ok {
		return "Contract"
	}
	if errors.Is(refusal, templates.ErrBrokenCluster) {
		return "BrokenTemplate"
	}
	return "Other"
}

// counters are the metrics about admissions.
type counters struct {
	admissions *prometheus.CounterVec
	refusals   *prometheus.CounterVec
}

func newCounters() *counters {
	return &counters{
		admissions: prometheus.NewCounterVec(
			prometheus.CounterOpts{Name: "fnrunner_admissions_total", Help: "Evaluator pods, by step and verdict."},
			[]string{"step", "verdict"},
		),
		refusals: prometheus.NewCounterVec(
			prometheus.CounterOpts{Name: "fnrunner_refusals_total", Help: "Evaluator pods that were refused, by reason."},
			[]string{"reason"},
		),
	}
}

func (c *counters) count(s step, result admission.Result, refusal error) {
	verdict := verdictOf(refusal)
	if s.name == "warn" && len(result.Warnings) > 0 {
		verdict = "warned"
	}
	c.admissions.WithLabelValues(s.name, verdict).Inc()
	if refusal != nil {
		c.refusals.WithLabelValues(reasonOf(refusal)).Inc()
	}
}
