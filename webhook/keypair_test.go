package webhook

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestWithAnchors(t *testing.T) {
	now := time.Now()
	certs := map[rune]string{}
	for name, madeAt := range map[rune]time.Time{'a': now, 'b': now, 'c': now, 'd': now, 'x': now.Add(-2 * certLifetime)} {
		cert, _, err := newKeyPair("host", madeAt)
		certs[name] = string(must(cert, err))
	}
	bundle := func(names string) []byte {
		var text strings.Builder
		for _, name := range names {
			text.WriteString(certs[name])
		}
		return []byte(text.String())
	}
	for name, c := range map[string]struct{ bundle, anchors, want string }{
		"an empty bundle":           {anchors: "a", want: "a"},
		"nothing to change":         {bundle: "xabc", anchors: "a", want: "xabc"},
		"a retired CA leaves":       {bundle: "adb", anchors: "b", want: "ab"},
		"an anchor never retires":   {bundle: "a", anchors: "d", want: "ad"},
		"an expired CA is dropped":  {bundle: "ax", anchors: "b", want: "ab"},
		"no anchor is listed twice": {bundle: "ab", anchors: "aac", want: "bac"},
	} {
		t.Run(name, func(t *testing.T) {
			isRetired := func(cert string) bool { return cert == certs['d'] }
			equal(t, string(withAnchors(bundle(c.bundle), bundle(c.anchors), now, isRetired)), string(bundle(c.want)))
		})
	}
}

func TestCertificateFromFiles(t *testing.T) {
	keeper := &certificateKeeper{dir: t.TempDir(), namespace: "n"}
	anchors := func() string {
		_, anchors, err := keeper.loadFiles(t.Context())
		if err != nil {
			return err.Error()
		}
		return strings.TrimSpace(string(anchors))
	}
	contains(t, anchors(), "--cert-dir: ", "tls.crt")

	cert, key, err := newKeyPair(keeper.host(), time.Now())
	must(0, err)
	must(0, os.WriteFile(filepath.Join(keeper.dir, "tls.crt"), cert, 0o600))
	must(0, os.WriteFile(filepath.Join(keeper.dir, "tls.key"), key, 0o600))
	equal(t, anchors(), strings.TrimSpace(string(cert)))

	keeper.namespace = "other"
	contains(t, anchors(), "so it is not served", "not fnrunner-webhook.other.svc")

	keeper.namespace = "n"
	otherCA, _, err := newKeyPair("ca", time.Now())
	must(0, os.WriteFile(filepath.Join(keeper.dir, "ca.crt"), must(otherCA, err), 0o600))
	contains(t, anchors(), "so it is not served", "unknown authority")
}
