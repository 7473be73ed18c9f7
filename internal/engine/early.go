package engine

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// ConnectEarly begins to connect to the pod that a function is likely to have, and creates none.
// That saves three round trips, which otherwise come after reading the package and the templates.
func (e *Engine) ConnectEarly(ctx context.Context, name Name) {
	if name.Tag != "" || script.Is(name.Image) {
		return
	}
	if target, err := e.Target(ctx, name, nil); err == nil {
		e.connectEarly(ctx, target)
	}
}

// connectEarly leaves its errors to the call.
func (e *Engine) connectEarly(ctx context.Context, target Target) {
	pods, err := e.config.Connect()
	if _, hasGuessed := e.guesses.Load(target.Key()); hasGuessed || err != nil {
		return
	}
	e.currentTemplate(ctx)
	if e.config.Evaluators != "" {
		e.evaluators.start(ctx, "", e.listEvaluators)
		return
	}
	// The guess is the pod of the last command with these settings or, failing that, of one with no template.
	plan, err := NewPlan(target, podspec.Template{Source: podspec.BuiltIn}, e.config.Settings, e.config.Scripts)
	if err != nil || plan.NeedsNewPod() || e.config.Policy.Disposable {
		return
	}
	source := e.config.Template
	h := hint{Guess: pool.GuessOf(plan.Spec)}
	h.id = fmt.Sprintf("%x", sha256.Sum256(fmt.Appendln(nil,
		pods.Client().Host, pods.Namespace(), plan.Spec.Hash, source.Name, source.File != nil)))
	h.read(e.config.HintDir)
	e.guesses.Store(target.Key(), h)
	pods.ConnectEarly(h.Guess)
}

// rememberPod corrects a guess, for the next command.
func (e *Engine) rememberPod(target Target, spec *podspec.Spec, running []*corev1.Pod) {
	right := pool.GuessOf(spec)
	if len(running) > 0 {
		right.Pod = running[0].Name
	}
	guessed, _ := e.guesses.Load(target.Key())
	if h, ok := guessed.(hint); ok && h.Guess != right {
		h.Guess = right
		h.write(e.config.HintDir)
	}
}

// A hint is a Guess that is kept in a small file. There are at most 256, and hints that share one overwrite each other.
type hint struct {
	id string
	pool.Guess
}

// read leaves the hint as it is unless its file has a valid one.
func (h *hint) read(dir string) {
	if dir == "" {
		return
	}
	text, _ := os.ReadFile(filepath.Join(dir, h.id[:2])) // a missing hint is none
	var found hint
	_, err := fmt.Sscan(string(text), &found.id, &found.Hash, &found.Pod, &found.Port)
	isValid := len(validation.IsDNS1123Label(found.Pod)) == 0 && len(validation.IsValidLabelValue(found.Hash)) == 0
	if err == nil && found.id == h.id && isValid {
		*h = found
	}
}

// write gives up in silence where there is no cache to write to.
func (h *hint) write(dir string) {
	if filepath.IsAbs(dir) && os.MkdirAll(dir, 0o750) == nil {
		_ = os.WriteFile(filepath.Join(dir, h.id[:2]), fmt.Appendln(nil, h.id, h.Hash, h.Pod, h.Port), 0o600)
	}
}
