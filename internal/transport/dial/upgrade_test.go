package dial_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
)

func TestARefusedUpgradeHasItsReason(t *testing.T) {
	const denial = `{"kind": "Status", "code": 403, "reason": "Forbidden", "message": "pods \"p\" is forbidden: ` +
		`User \"u\" cannot create resource \"pods/portforward\" in API group \"\" in the namespace \"n\""}`
	for name, c := range map[string]struct {
		status int
		body   string
		reason problem.Reason
		texts  []string
	}{
		"a proxy that refuses": {403, "no upgrades here", problem.UpgradeRefused, []string{"by WebSocket: ", "by SPDY: HTTP 403: no upgrades here"}},
		"a proxy that strips":  {400, "Upgrade request required", problem.UpgradeRefused, []string{"Upgrade request required"}},
		"a missing right":      {403, denial, problem.PodsForbidden, []string{"pods/portforward"}},
		"an old token":         {401, "", problem.Unauthorized, nil},
		"a pod that is new":    {404, "pod not found", "", []string{"pod not found"}},
		"a node that is gone":  {500, "error dialing backend", "", []string{"error dialing backend"}},
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				http.Error(w, c.body, c.status)
			}))
			defer server.Close()
			route := dial.PortForward(&rest.Config{Host: server.URL}, dial.Endpoint{Namespace: "n", Pod: "p", Port: 1})
			defer route.Close()
			_, err := route.Open(t.Context())
			if err == nil || problem.ReasonOf(err) != c.reason {
				t.Fatalf("got %v, with the reason %q", err, problem.ReasonOf(err))
			}
			for _, text := range c.texts {
				if !strings.Contains(err.Error(), text) {
					t.Errorf("want %q in %q", text, err)
				}
			}
		})
	}
}
