package shim_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/shim"
)

func TestParse(t *testing.T) {
	for args, want := range map[string]shim.Request{
		"version --format {{.Client.Version}}": {Answer: "28.0.0\n"},
		"image ls --filter reference=fn":       {},
		"run --rm -i -a STDIN --network none --user nobody --security-opt=no-new-privileges --pull missing fn": {
			Image: "fn", IsStep: true,
		},
		"run --network=host --user=5:6 --pull=always --mount type=bind,source=a,target=/b,readonly -e A=1,2 -e B fn": {
			Image: "fn", Network: true, User: &podspec.User{UID: 5, GID: 6}, PullPolicy: "Always",
			Mounts: []string{"type=bind,source=a,target=/b,readonly"}, Env: []string{"A=1,2", "B"},
		},
	} {
		got, err := shim.Parse(strings.Fields(args))
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", args, err, diff)
		}
	}
	for args, want := range map[string]string{
		"": `""`, "push fn": `"push"`, "run": "needs an image", "run --privileged fn": "--privileged", "run fn arg": `["arg"]`,
		"run --network bridge fn": "--network bridge", "run --user root fn": "--user root", "run --mount " +
			"type=bind,source=a,target=/b fn": "rw=true",
	} {
		if _, err := shim.Parse(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want a refusal that names %s", args, err, want)
		}
	}
}
