package fnruntime

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/host"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// A guess is the pod that a function is expected to have, before its template is known.
type guess struct {
	// hintKey is where the last run's pod is remembered.
	hintKey string
	pool.Guess
}

func (e *engine) ConnectEarly(name host.Name) {
	ref, err := e.parse(name.Image)
	if err == nil && name.Tag == "" && e.config.Runner == nil && !script.Is(name.Image) {
		e.connectEarly(keyOf(ref))
	}
}

// connectEarly opens the tunnel while the templates are being read. Its errors are left to the call.
func (e *engine) connectEarly(key planKey) {
	_, hasGuessed := e.guesses.Get(key)
	if hasGuessed || e.config.Template != nil || e.config.UseEvaluators != nil || e.templates.isLoaded.Load() {
		return
	}
	pods, err := e.config.Pool()
	if err != nil {
		return
	}
	if g, ok := e.guess(key, pods.Namespace()); ok {
		e.guesses.Add(key, g)
		pods.ConnectEarly(g.Guess)
	}
}

// guess returns the pod of the last run with the same settings or, without one, supposes that there is no template.
func (e *engine) guess(key planKey, namespace string) (guess, bool) {
	settings, policy, err := e.settings(key)
	if err != nil || policy.Disposable {
		return guess{}, false
	}
	spec, _, err := podspec.Build(key.ref, podspec.Template{Source: podspec.BuiltIn}, settings)
	if err != nil {
		return guess{}, false
	}
	g := guess{
		hintKey: fmt.Sprintln(namespace, spec.Hash, e.config.TemplateName, e.config.TemplateFile != nil),
		Guess:   pool.GuessOf(spec),
	}
	if e.config.Hints == nil {
		return g, true
	}
	hinted := g
	_, err = fmt.Sscan(e.config.Hints.Get(g.hintKey), &hinted.Hash, &hinted.Pod, &hinted.Port)
	if err != nil || len(validation.IsDNS1123Label(hinted.Pod)) > 0 || len(validation.IsValidLabelValue(hinted.Hash)) > 0 {
		return g, true
	}
	return hinted, true
}

// rememberPod corrects a guess for the next run.
func (e *engine) rememberPod(key planKey, spec *podspec.Spec) {
	found, _ := e.guesses.Get(key)
	g, ok := found.(guess)
	if !ok || e.config.Hints == nil || g.Hash == spec.Hash {
		return
	}
	g.Guess = pool.GuessOf(spec)
	e.guesses.Add(key, g)
	e.config.Hints.Set(g.hintKey, fmt.Sprintln(g.Hash, g.Pod, g.Port))
}
