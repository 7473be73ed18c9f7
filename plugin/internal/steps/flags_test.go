package steps

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// completeFlags parses, completes and validates the flags of a command such as eval.
func completeFlags(t *testing.T, args string) (*Flags, error) {
	t.Helper()
	flags := new(Flags)
	cmd := new(cobra.Command)
	flags.Pods.Add(cmd)
	flags.Calls.Add(cmd)
	if err := cmd.ParseFlags(strings.Fields(args)); err != nil {
		t.Fatal(err)
	}
	return flags, errors.Join(flags.Complete(), flags.Validate())
}

func TestFlagsBecomeSettings(t *testing.T) {
	amounts := func(cpu, memory string) corev1.ResourceList {
		return corev1.ResourceList{"cpu": resource.MustParse(cpu), "memory": resource.MustParse(memory)}
	}
	for args, want := range map[string]podspec.Settings{
		"": {},
		"--profile S --requests cpu=1 --limits memory=1Gi": {Requests: amounts("1", "128Mi"), Limits: amounts("200m", "1Gi")},
		"--entrypoint /fn --image-pull-policy never":       {Entrypoint: []string{"/fn"}, PullPolicy: corev1.PullNever},
		"--secret-mount key:/run/a=b":                      {Secrets: []podspec.SecretMount{{Name: "key", Path: "/run/a=b"}}},
		"--pod-label a=b":                                  {Labels: map[string]string{"a": "b"}},
		"--pod-annotation c=d":                             {Annotations: map[string]string{"c": "d"}},
		"--ttl 1m --pod-concurrency 2 --service":           {TTL: time.Minute, Concurrency: 2, Service: true},
		"--network --service-account ci --writable /data":  {Network: true, ServiceAccount: "ci", Writable: []string{"/data"}},
		"--wrapper-image r.test/w --image-pull-secret s":   {WrapperImage: "r.test/w", PullSecrets: []string{"s"}},
	} {
		t.Run(args, func(t *testing.T) {
			flags, err := completeFlags(t, args)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(want, flags.config.Settings, cmpopts.EquateEmpty()); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestUseEvaluatorsBecomesASelector(t *testing.T) {
	for args, want := range map[string]string{
		"":                                   "",
		"--use-evaluators":                   "fn.kpt.dev/evaluator=true",
		"--use-evaluators --as-current-user": "",
		"--use-evaluators=false":             "",
		"--use-evaluators=team=a":            "fn.kpt.dev/evaluator=true,team=a",
		"--use-evaluators --mount type=bind,src=flags.go,dst=/f": "",
	} {
		t.Run(args, func(t *testing.T) {
			if flags, err := completeFlags(t, args); err != nil || flags.config.Evaluators != want {
				t.Errorf("got %q and the error %v, want %q", flags.config.Evaluators, err, want)
			}
		})
	}
}

func TestEnvPassesOnOnlyVariablesThatAreSet(t *testing.T) {
	t.Setenv("STEPS_SET", "own")
	flags, err := completeFlags(t, "-e A=b=c -e STEPS_SET -e STEPS_UNSET -e EMPTY=")
	if want := []string{"A=b=c", "STEPS_SET=own", "EMPTY="}; err != nil || !cmp.Equal(flags.call.Env, want) {
		t.Errorf("got %q and the error %v, want %q", flags.call.Env, err, want)
	}
}

func TestBadFlagsAreRefused(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("junk", []byte("junk"), 0o600); err != nil {
		t.Fatal(err)
	}
	for args, want := range map[string]string{
		"--ttl 10ms":                    "--ttl: 10ms is too short",
		"--pod-ready-timeout 0":         "--pod-ready-timeout: 0s must be positive",
		"--pod-concurrency -1":          "--pod-concurrency: -1 must be at least 1",
		"--max-pods -1":                 "--max-pods: -1 must be at least 1",
		"--timeout -1s":                 "--timeout: -1s must be positive",
		"--image-pull-policy sometimes": "must be Always, IfNotPresent or Never",
		"--requests cpu=-1":             "must be NAME=AMOUNT",
		"--limits memory=512":           "is under a megabyte",
		"--secret-mount key:relative":   "must be a Secret's name, a colon and an absolute path",
		"--wrapper-image Upper":         "--wrapper-image: ",
		"--image-rewrite a":             "--image-rewrite: ",
		"--pod-spec absent":             "--pod-spec: ",
		"--template-file absent":        "--template-file: ",
		"-e =value":                     "must be KEY=VALUE or KEY",
		"--use-evaluators=a=(":          "--use-evaluators: ",
		"--pod a --fresh":               "--pod uses a pod as it is",
		"--pod cronjob/a":               "is not a pod's name",
		"--runner r:1 --network":        "cannot be used with --network",
		"--runner r:1 --use-evaluators": "cannot be used with --use-evaluators",

		"--template-file junk --function-pod-template t":              "both name the template",
		"--runner r:1 --runner-ca-file junk":                          "there is no PEM certificate in junk",
		"--runner r:1 --runner-ca-file absent":                        "--runner-ca-file: ",
		"--runner r:1 --runner-cert-file junk --runner-key-file junk": "--runner-cert-file, --runner-key-file: ",
	} {
		t.Run(args, func(t *testing.T) {
			if _, err := completeFlags(t, args); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		})
	}
}

func TestConfineRemovesTheNetworkAndCredentials(t *testing.T) {
	flags, err := completeFlags(t,
		"--network --service --service-account ci --secret-mount key:/key --ttl 1m -e A=b --use-evaluators")
	if err != nil {
		t.Fatal(err)
	}
	flags.Confine()
	if diff := cmp.Diff(podspec.Settings{TTL: time.Minute}, flags.config.Settings, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if flags.call.Env != nil || flags.config.Evaluators != "" {
		t.Error("variables or evaluators are still used")
	}
	if !flags.config.Scripts.RefusesDependencies {
		t.Error("scripts may still install dependencies")
	}
}
