package krm_test

import (
	"errors"
	"math/rand/v2"
	"regexp"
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

// The test puts a secret into each field of a returned item that an error may be about.
func TestErrorsNameAnItemOnlyOnceRevealed(t *testing.T) {
	const secret = "s3cret"
	item := func(top, annotations string) string {
		return "- {" + top + ", metadata: {name: " + secret + ", namespace: " + secret + ", annotations: {" + annotations + "}}}\n"
	}
	const typed = "apiVersion: v1, kind: " + secret
	const path = "config.kubernetes.io/path: "
	for name, items := range map[string]string{
		"no apiVersion":     item("kind: "+secret, ""),
		"an invalid index":  item(typed, "config.kubernetes.io/index: "+secret),
		"two paths":         item(typed, path+secret+"1, internal."+path+secret+"2"),
		"a path outside":    item(typed, path+"../"+secret),
		"a path into .git":  item(typed, path+".git/"+secret),
		"a directory":       item(typed, path+secret+"/"),
		"a quote in a path": item(typed, path+`'../"`+secret+`'`),
		"one place, twice":  item(typed, "") + item(typed, ""),
	} {
		t.Run(name, func(t *testing.T) {
			output := []byte("kind: ResourceList\nitems:\n" + items)
			_, err := krm.Exchange{}.Receive(must(krm.ParseReply(output)))
			refused(t, err, "the function's output, item ")
			equal(t, strings.Contains(err.Error(), secret), false)

			fault, ok := errors.AsType[*krm.OutputError](err)
			if !ok {
				t.Fatalf("%v is no OutputError", err)
			}
			fault.Reveal(output)
			refused(t, err, secret+"/"+secret+"/"+secret)
		})
	}
}

func TestAGeneratorMustReturnItsInput(t *testing.T) {
	say := func(text string) function { return func([]byte) []byte { return []byte(text) } }
	dropping := func(key string) function {
		return func(list []byte) []byte { return regexp.MustCompile(`(?m)^.*/`+key+`: .*\n`).ReplaceAll(list, nil) }
	}
	renaming := replacing("name: ", "name: new-")
	for name, test := range map[string]struct {
		f         function
		isRefused bool
	}{
		"a generator":                          {f: say(thing("new")), isRefused: true},
		"a generator with a path":              {f: say(thing("new") + "  annotations: {config.kubernetes.io/path: a.yaml}\n"), isRefused: true},
		"a generator whose output is in place": {f: say(thing("a")), isRefused: true},
		"one that makes all of its input":      {f: say(thing("a") + "---\n" + thing("b") + "---\n" + thing("c"))},
		"a filter":                             {f: keeping(1)},
		"a filter that keeps nothing":          {f: keeping()},
		"a filter that drops ids":              {f: keeping(1).then(dropping("id"))},
		"a rename":                             {f: renaming},
		"a rename in JSON":                     {f: renaming.then(viaJSON)},
		"a rename that drops ids":              {f: renaming.then(dropping("id"))},
		"a rename that drops seqindent":        {f: renaming.then(dropping("seqindent"))},
	} {
		t.Run(name, func(t *testing.T) {
			exchange := krm.Exchange{Items: must(read(create(t, files{"a.yaml": thing("a"), "b.yaml": thing("b")}))).Resources}
			items := must(exchange.Receive(must(krm.ParseReply(test.f(must(exchange.Send()))))))
			equal(t, exchange.CheckInputReturned(items) != nil, test.isRefused)
		})
	}
}
