package shim

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

func TestParse(t *testing.T) {
	for args, want := range map[string]Request{
		"version --format {{.Client.Version}}": {Answer: "28.0.0\n"},
		"--version":                            {Answer: "28.0.0\n"},
		"image ls --filter reference=fn":       {},
		"run -i fn":                            {Image: "fn"},
		"run -u 5 --pull never fn --help":      {Image: "fn", User: &podspec.User{UID: 5}, PullPolicy: "Never", WantsHelp: true},
		"run --rm -i -a STDIN --network none --user nobody --security-opt=no-new-privileges --pull missing fn": {
			Image: "fn", IsStep: true,
		},
		"run --network=host --user=5:6 --pull=always --mount type=bind,source=a,target=/b,readonly -e A=1,2 -e B fn": {
			Image: "fn", Network: true, User: &podspec.User{UID: 5, GID: 6}, PullPolicy: "Always",
			Mounts: []string{"type=bind,source=a,target=/b,readonly"}, Env: []string{"A=1,2", "B"},
		},
	} {
		t.Run(args, func(t *testing.T) {
			got, err := Parse(strings.Fields(args))
			check(t, err)
			equal(t, got, want)
		})
	}
}

func TestParseNamesWhatItRefuses(t *testing.T) {
	for args, want := range map[string]string{
		"":                          `the command "" is not supported, only run, version and image ls`,
		"push fn":                   `the command "push" is not supported, only run, version and image ls`,
		"run":                       "run needs an image",
		"run --privileged fn":       "not supported: unknown flag: --privileged",
		"run fn arg":                `arguments after the image are not supported: ["arg"]`,
		"run --network bridge fn":   "--network bridge is not supported, only none and host",
		"run --pull newer fn":       "--pull newer is not supported, only missing, always and never",
		"run --user root fn":        "--user root is not supported, only nobody and UID:GID",
		"run --user 5:staff fn":     "--user 5:staff is not supported, only nobody and UID:GID",
		"run --security-opt a=b fn": "--security-opt a=b is not supported",
		"run --mount ro=false fn": "--mount ro=false: a writable mount (rw=true) is not supported: " +
			"the files are uploaded, and nothing is copied back",
	} {
		t.Run(args, func(t *testing.T) {
			_, err := Parse(strings.Fields(args))
			equal(t, fmt.Sprint(err), want)
		})
	}
}

func TestWithoutDefaultsKeepsTheUsersVariables(t *testing.T) {
	env := []string{"LOG_TO_STDERR=true", "A=1", "STRUCTURED_RESULTS=true", "LOG_TO_STDERR=false"}
	equal(t, WithoutDefaults(env), []string{"A=1", "LOG_TO_STDERR=false"})
}
