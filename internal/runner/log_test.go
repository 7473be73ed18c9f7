package runner

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

// A callLine is the part of a call's log line that does not vary from run to run.
type callLine struct {
	Level, Image, Digest, Caller, Certificate, Code, Evaluator, Error, Input, Output string
}

func TestLogCall(t *testing.T) {
	failed := status.Error(codes.Internal, "the function's words")
	porch := []*x509.Certificate{{Subject: pkix.Name{CommonName: "porch"}}}
	for name, c := range map[string]struct {
		logLevel string
		tls      tls.ConnectionState
		err      error
		want     callLine
	}{
		"a success":          {logLevel: "2", want: callLine{Level: "INFO", Code: "OK"}},
		"a success, at 1":    {logLevel: "1"},
		"a function's error": {logLevel: "3", err: failed, want: callLine{Level: "WARN", Code: "Internal"}},
		"a claimed subject": {
			logLevel: "2",
			tls:      tls.ConnectionState{PeerCertificates: porch},
			want:     callLine{Level: "INFO", Code: "OK"},
		},
		"a verified subject": {
			logLevel: "2",
			tls:      tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{porch}},
			want:     callLine{Level: "INFO", Code: "OK", Certificate: "CN=porch"},
		},
		"our own error": {
			logLevel: "1",
			err:      status.Error(codes.Unknown, "our words"),
			want:     callLine{Level: "WARN", Code: "Unknown", Error: "our words"},
		},
		"with contents": {
			logLevel: "4",
			err:      failed,
			want:     callLine{Level: "WARN", Code: "Internal", Error: "the function's words", Input: "in", Output: "out"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var text bytes.Buffer
			s := &service{opts: testOptions(t, "--log-level", c.logLevel)}
			s.log, _ = newLoggers(&text, s.opts)
			caller := &peer.Peer{Addr: &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 7}, AuthInfo: credentials.TLSInfo{State: c.tls}}
			req := &request{Image: "a\nb", ResourceList: []byte("in")}
			ctx, record := recordCall(peer.NewContext(t.Context(), caller), req)
			s.logCall(ctx, record, req, &response{ResourceList: []byte("out")}, c.err)
			var got callLine
			if text.Len() > 0 {
				must(0, json.Unmarshal(text.Bytes(), &got))
			}
			if c.want.Level != "" {
				c.want.Image = "a\nb"
				c.want.Caller = "192.0.2.1:7"
				c.want.Evaluator = "none"
			}
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

// However callers mix working and failing names, the labels are bounded, stable, and go to the images that work.
func TestImageLabelsAreBounded(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		working := 1 + random.IntN(2*maxImageLabels)
		var labels imageLabels
		given := map[string]bool{}
		for range 1000 {
			name := fmt.Sprintf("r.test/typo%d:v1", random.Int())
			works := random.IntN(2) == 0
			if works {
				name = fmt.Sprintf("r.test/fn%d:v1", random.IntN(working))
			}
			label := labels.labelFor(fmt.Sprintf("%s@sha256:%064d", name, random.Int()), works)
			isOwed := given[name] || (works && working <= maxImageLabels-maxUnprovenLabels)
			if label != name && (label != otherImages || isOwed) {
				t.Fatalf("seed %d: %s got the label %s", seed, name, label)
			}
			given[label] = true
		}
		if len(given) > maxImageLabels+1 {
			t.Fatalf("seed %d: there are %d labels", seed, len(given))
		}
	}
	for _, name := range []string{"", "not \xff text", "r.test/" + strings.Repeat("a", 1<<10)} {
		if label := new(imageLabels).labelFor(name, true); label != otherImages {
			t.Errorf("%.20q got its own label", name)
		}
	}
}
