package image

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-containerregistry/pkg/authn"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

func TestExplain(t *testing.T) {
	response := func(status int) error {
		return &transport.Error{StatusCode: status, Errors: []transport.Diagnostic{{Message: "the server's words"}}}
	}
	const cannotRead = "cannot read the image r.test/fn: "
	for name, c := range map[string]struct {
		image string
		err   error
		want  string
	}{
		"not found": {
			err:  response(404),
			want: "[ImageNotFound] there is no such image as r.test/fn (HTTP 404); check its name and tag",
		},
		"denied":  {err: response(403), want: "[ImageDenied] there is no such image as r.test/fn, or it is private (HTTP 403)"},
		"broken":  {err: response(502), want: "[ImageLookup] " + cannotRead + "r.test answered HTTP 502"},
		"garbled": {err: errors.New("the server's words"), want: "[ImageLookup] " + cannotRead + "r.test gave no valid answer"},
		"slow":    {err: context.DeadlineExceeded, want: "[ImageLookup] " + cannotRead + "r.test has not answered in time"},
		"an unknown CA": {
			err:  &tls.CertificateVerificationError{Err: errors.New("the server's words")},
			want: "[RegistryCertificate ImageLookup] " + cannotRead + "the certificate of r.test is not trusted",
		},
		"no TLS": {err: http.ErrSchemeMismatch, want: "[RegistryPlainHTTP ImageLookup] " + cannotRead + "r.test speaks plain HTTP"},
		"no such host": {
			err:  new(net.DNSError),
			want: "[RegistryUnreachable ImageLookup] " + cannotRead + "the name of the registry r.test cannot be resolved",
		},
		"no connection": {
			err:  &net.OpError{Op: "dial", Err: errors.New("refused")},
			want: "[RegistryUnreachable ImageLookup] " + cannotRead + "cannot connect to r.test (refused)",
		},
		"a guarded address": {
			err:  &net.OpError{Op: "dial", Err: errForbiddenAddress},
			want: "[RegistryAddressForbidden ImageLookup] " + cannotRead + "it leads to a loopback or link-local address",
		},
		"the former catalog": {
			image: "gcr.io/kpt-fn/fn",
			err:   response(403),
			want: "[CatalogMoved ImageDenied] there is no such image as gcr.io/kpt-fn/fn, or it is private (HTTP 403); " +
				"kpt's catalog has moved to " + DefaultPrefix,
		},
		"its neighbour": {
			image: "gcr.io/kpt-fn2/fn",
			err:   response(403),
			want:  "[ImageDenied] there is no such image as gcr.io/kpt-fn2/fn, or it is private (HTTP 403)",
		},
	} {
		t.Run(name, func(t *testing.T) {
			if c.image == "" {
				c.image = "r.test/fn"
			}
			err := NewResolver(Options{}).explain(c.image, "r.test", &url.Error{Err: c.err})
			if diff := cmp.Diff(c.want, fmt.Sprint(problem.Reasons(err), " ", err)); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestPushError(t *testing.T) {
	missing := &transport.Error{Errors: []transport.Diagnostic{{Code: transport.NameUnknownErrorCode}}}
	if err := pushError("r.test/fn", missing); problem.ReasonOf(err) != "" || !strings.HasSuffix(err.Error(), "create it first") {
		t.Errorf("for a missing repository, got %v", err)
	}
	if err := pushError("r.test/fn", errors.New("no")); problem.ReasonOf(err) != problem.ImagePush {
		t.Errorf("got %v", err)
	}
}

func TestTheLogHasNoCredentialOrSignedURL(t *testing.T) {
	host := serve(t, v1.Config{Cmd: []string{"fn"}}, func(w http.ResponseWriter, r *http.Request) bool {
		switch {
		case r.URL.Path == "/token/hidden":
			fmt.Fprint(w, `{"token": "hidden"}`)
		case strings.HasPrefix(r.URL.Path, "/v2/hidden/"):
			r.URL.Path = strings.Replace(r.URL.Path, "hidden", "fn", 1)
			return true
		case r.Header.Get("Authorization") != "Bearer hidden":
			w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+r.Host+`/token/hidden"`)
			w.WriteHeader(http.StatusUnauthorized)
		case strings.Contains(r.URL.Path, "/blobs/"):
			http.Redirect(w, r, strings.Replace(r.URL.Path, "fn", "hidden", 1)+"?signature=hidden", http.StatusFound)
		default:
			return true
		}
		return false
	})
	logger := ktesting.NewLogger(ktesting.NopTL{}, ktesting.NewConfig(ktesting.Verbosity(6), ktesting.BufferLogs(true)))
	credential := Credential{Scope: host, Auth: authn.AuthConfig{Username: "hidden", Password: "hidden"}}
	request := Request{Image: must(Parse(host + "/fn:v1")), Credentials: []Credential{credential}}
	config := must(NewResolver(Options{}).Resolve(klog.NewContext(t.Context(), logger), request))

	log := logger.GetSink().(ktesting.Underlier).GetBuffer().String()
	for _, want := range []string{`method="HEAD" url="http://` + host + `/v2/fn/manifests/v1"`, "status=302", config.Digest} {
		if !strings.Contains(log, want) {
			t.Errorf("the log lacks %s", want)
		}
	}
	if t.Failed() || strings.Contains(log, "hidden") {
		t.Errorf("got the log:\n%s", log)
	}
}
