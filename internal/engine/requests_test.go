package engine_test

import (
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/testcluster"
)

// A requestLog records a process's requests to the API server. It can hold back the reads of the templates.
type requestLog struct {
	// templatesMayAnswer, if set, is closed to let the reads of ConfigMaps through.
	templatesMayAnswer chan struct{}

	mu       sync.Mutex
	requests []string
}

func (l *requestLog) record(req *http.Request) {
	request := req.Method + " " + path.Base(req.URL.Path)
	isTemplate := strings.Contains(req.URL.Path, "/configmaps/")
	if isTemplate {
		request = "GET template"
	}
	l.mu.Lock()
	l.requests = append(l.requests, request)
	l.mu.Unlock()
	if isTemplate && l.templatesMayAnswer != nil {
		select {
		case <-l.templatesMayAnswer:
		case <-req.Context().Done():
		}
	}
}

// take returns the requests since the last take, sorted.
func (l *requestLog) take() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer func() { l.requests = nil }()
	return slices.Sorted(slices.Values(l.requests))
}

func TestAWarmCommandMakesAllItsRequestsAtOnce(t *testing.T) {
	for name, c := range map[string]struct{ tag, template string }{
		"a full version": {tag: "v1.0.0"},
		"a floating tag": {tag: "dev"},
		"a template": {tag: "v1.0.0", template: "spec: {volumes: [{name: v, configMap: {name: c}}], containers: [{name: function, " +
			"env: [{name: A, value: b}], volumeMounts: [{name: v, mountPath: /v}]}]}"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.cacheDir = t.TempDir()
			function := "f:" + c.tag
			f.registry.Push(function, "printf one")
			if c.template != "" {
				f.createTemplate(c.template)
			}
			f.want(f.command(engine.Config{}), function, "one")
			f.awaitReady()

			log := &requestLog{templatesMayAnswer: make(chan struct{})}
			command := f.intercepting(log.record).command(engine.Config{})
			command.ConnectEarly(t.Context(), engine.Name{Image: function})
			var early []string
			testcluster.Await(t, "four requests before a template has been read", func() bool {
				early = append(early, log.take()...)
				return len(early) >= 4
			})
			slices.Sort(early)
			want := []string{"GET pods", "GET portforward", "GET template", "GET template"}
			if diff := cmp.Diff(want, early); diff != "" {
				t.Errorf("the first requests (-want +got):\n%s", diff)
			}

			close(log.templatesMayAnswer)
			f.want(command, function, "one")
			// On a busy machine the early listing may have expired, so later listings are not counted here.
			later := slices.DeleteFunc(log.take(), func(request string) bool { return request == "GET pods" })
			if len(later) > 0 {
				t.Errorf("the first call made the requests %q", later)
			}
			f.want(command, function, "one")
			if later := log.take(); len(later) > 0 {
				t.Errorf("the second call made the requests %q", later)
			}
		})
	}
}

func TestALongLivedEngineFollowsATagAndMakesNoRequestWhenWarm(t *testing.T) {
	f := newFixture(t)
	log := new(requestLog)
	config := engine.Config{}
	config.Settings.Entrypoint = []string{"sh", "-c", "printf $POD"}
	e := f.intercepting(log.record).longLived(config)
	f.registry.Push("f:dev", "one")
	function, _, err := e.Open(t.Context(), engine.Name{Image: "f:dev"})
	f.must(err)
	digestOfCall := func() (digest string) {
		_, err := function.Evaluate(t.Context(), evaluator.Call{OnAssigned: func(_, assigned string) { digest = assigned }})
		f.must(err)
		return digest
	}
	first := digestOfCall()
	f.awaitReady()

	log.take()
	if again := digestOfCall(); first == "" || again != first {
		t.Errorf("the calls ran the digests %q and %q", first, again)
	}
	// The cold start's watch may still be on its way.
	if requests := slices.DeleteFunc(log.take(), func(r string) bool { return r == "GET pods" }); len(requests) > 0 {
		t.Errorf("a warm call made the requests %q", requests)
	}
	f.registry.Push("f:dev", "two")
	if digestOfCall() == first {
		t.Error("the old digest answered after a push")
	}
}
