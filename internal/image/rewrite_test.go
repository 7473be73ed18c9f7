package image_test

import (
	"strings"
	"testing"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
)

func TestRewrites(t *testing.T) {
	rules, err := image.ParseRewrites("\ufeff# Ours.\r\nghcr.io/kptdev/fns = long.test/a/ # longer\r\n\r\n" +
		"ghcr.io=short.test:5000\ndocker.io=hub.test/old\ndocker.io=hub.test\n" +
		"short.test:5000=again.test\nquay.io/one/fn=other.test/renamed")
	if err != nil {
		t.Fatal(err)
	}
	digest := "@sha256:" + strings.Repeat("a", 64)
	for written, want := range map[string]string{
		"ghcr.io/kptdev/fns/a:v1":       "long.test/a/a:v1",
		"ghcr.io/kptdev/fns-other/a:v1": "short.test:5000/kptdev/fns-other/a:v1",
		"ghcr.io/a:v1" + digest:         "short.test:5000/a:v1" + digest,
		"ghcr.io.evil.test/a":           "ghcr.io.evil.test/a",
		"python:3.13-slim":              "hub.test/library/python:3.13-slim",
		"index.docker.io/acme/fn":       "hub.test/acme/fn",
		"quay.io/one/fn:v2":             "other.test/renamed:v2",
		"quay.io/one/fn2:v2":            "quay.io/one/fn2:v2",
	} {
		ref, err := image.Parse(written)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := rules.Apply(ref); err != nil || got.String() != want {
			t.Errorf("%s became %s, %v; want %s", written, got, err, want)
		}
	}
}

func TestBadRewrites(t *testing.T) {
	for _, text := range []string{
		"a.test", "a.test=", "=b.test", "a.test: b.test", "a.test/*=b.test", "a.test=https://b.test", "acme/fn=b.test",
		"a.test=acme", "a.test/fn:v1=b.test/fn:v2", "a.test=b.test/UPPER", "- a.test=b.test", "a.test=b.test=c.test",
	} {
		if _, err := image.ParseRewrites("\n" + text); err == nil || !strings.Contains(err.Error(), "line 2: ") {
			t.Errorf("%q gave %v", text, err)
		}
	}
}
