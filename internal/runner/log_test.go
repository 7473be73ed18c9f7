package runner

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestLogCall(t *testing.T) {
	failed := status.Error(codes.Internal, "the function's words")
	for name, c := range map[string]struct {
		logLevel string
		err      error
		want     map[string]string
	}{
		"a success":          {logLevel: "2"},
		"a function's error": {logLevel: "3", err: failed, want: map[string]string{"level": "WARN", "code": "Internal"}},
		"our own error": {
			logLevel: "1",
			err:      status.Error(codes.Unknown, "our words"),
			want:     map[string]string{"level": "WARN", "code": "Unknown", "error": "our words"},
		},
		"with contents": {
			logLevel: "4",
			err:      failed,
			want: map[string]string{
				"level": "WARN", "code": "Internal", "error": "the function's words", "input": "in", "output": "out",
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var line bytes.Buffer
			s := &service{opts: testOptions(t, "--log-level", c.logLevel)}
			s.log, _ = newLoggers(&line, s.opts)
			s.logCall(t.Context(), &request{Image: "fn", ResourceList: []byte("in")}, &response{ResourceList: []byte("out")}, c.err)
			var got map[string]string
			if line.Len() > 0 {
				must(0, json.Unmarshal(line.Bytes(), &got))
			}
			for _, constant := range []string{"time", "msg", "image"} {
				delete(got, constant)
			}
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}
