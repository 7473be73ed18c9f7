package image

import (
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

func TestWhichStepsMayFillTmp(t *testing.T) {
	for step, want := range map[string]bool{
		"COPY keys /tmp/sops/age/ # buildkit": true, "RUN cd /tmp && make": true, "ADD a tmp": true,
		"COPY fn /usr/local/bin/function": false, "RUN mktmpl a.tmp /tmpl": false,
	} {
		if got := usesTmp(&v1.ConfigFile{History: []v1.History{{CreatedBy: step}}}); got != want {
			t.Errorf("%q: got %t", step, got)
		}
	}
}
