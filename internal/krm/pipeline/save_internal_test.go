package pipeline

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

func TestAnEditThatLosesACommentIsRefused(t *testing.T) {
	const text = "apiVersion: kpt.dev/v1\nkind: Kptfile\nmetadata:\n  name: p\ninfo: {} # why\n"
	resources, err := krm.ReadStream(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	_, err = editKptfile(resources[0], yamlnode.Set(resources[0].Node, nil, "info"))
	if want := `the edit would lose the comment "# why"; move it above its step, and try again`; fmt.Sprint(err) != want {
		t.Errorf("got %v, want %s", err, want)
	}
}
