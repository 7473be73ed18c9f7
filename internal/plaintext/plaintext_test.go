package plaintext_test

import (
	"testing"

	"github.com/kubectl-fnrunner/fnrunner/internal/plaintext"
)

func TestEscape(t *testing.T) {
	for text, want := range map[string]string{
		"plain\ttext, é 世 a::b # [x]\r\n":    "plain\ttext, é 世 a::b # [x]\r\n",
		"\x1b[2J\a\u009b\x9b\u202e":          `\x1b[2J\a\u009b\x9b\u202e`,
		"a\r::error::b":                      `a\r::error::b`,
		"::add-mask::a\n \t\u00a0:::stop::b": ": :add-mask::a\n \t\u00a0: ::stop::b",
		"a ##[error] ###vso[x] ##teamcity[y": "a # #[error] ## #vso[x] # #teamcity[y",
	} {
		if got := plaintext.Escape(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}
