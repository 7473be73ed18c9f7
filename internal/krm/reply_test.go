package krm_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
)

// The test fills a secret into a function's output unquoted, among characters that mean something to YAML.
func TestErrorsNeverQuoteAFunctionsOutput(t *testing.T) {
	const secret = "s3cret"
	const list = "apiVersion: config.kubernetes.io/v1\nkind: ResourceList\nitems:\n- apiVersion: v1\n  kind: A\n" +
		"  metadata: {name: a}\n  password: HERE\n"
	outputs := []string{list, "HERE", "HERE\n" + list, list + "HERE", head + "password: HERE", `{"kind": "ResourceList", "a": HERE}`}
	pieces := []string{
		secret, secret, "*" + secret, "&" + secret + " [*" + secret + "]", "{" + secret + ", " + secret + "}", "!" + secret,
		`{"` + secret + `": 1, "` + secret + `": 2}`, "@", `"`, "'", "\\", ": ", "\n", "\n  ", "\n---\n", "[", "%", "\t", "\xff",
	}
	random := rand.New(rand.NewPCG(3, 4))
	failures := 0
	for range 3000 {
		value := ""
		for range 1 + random.IntN(4) {
			value += pieces[random.IntN(len(pieces))]
		}
		out := []byte(strings.Replace(outputs[random.IntN(len(outputs))], "HERE", value, 1))
		reply, err := krm.ParseReply(out)
		if err == nil {
			_, err = krm.Exchange{}.Receive(reply)
		}
		_, porchErr := evaluator.Outcome{Stdout: out}.Reply("fn", 1<<20)
		for _, err := range []error{err, porchErr} {
			if err == nil {
				continue
			}
			failures++
			if strings.Contains(err.Error(), secret) {
				t.Fatalf("for the output %q, the error is: %v", out, err)
			}
		}
	}
	if failures < 2000 {
		t.Errorf("only %d of the generated outputs failed", failures)
	}
}
