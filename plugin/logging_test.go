//go:build unix

package plugin_test

import (
	"encoding/base64"
	"os"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubectl-fnrunner/fnrunner/internal/testcluster"
)

func TestEachLogLevelAddsItsLines(t *testing.T) {
	type shown struct{ Times, Decisions, Requests bool }
	for name, test := range map[string]struct {
		variable string
		flags    []string
		want     shown
	}{
		"no flag":           {},
		"switched off":      {variable: "6", flags: []string{"--verbose=false"}},
		"a bare -v":         {flags: []string{"-v"}, want: shown{Times: true}},
		"switched on":       {flags: []string{"--verbose=true"}, want: shown{Times: true}},
		"level 4":           {flags: []string{"-v=4"}, want: shown{Times: true, Decisions: true}},
		"kubectl's --v":     {flags: []string{"--v=6"}, want: shown{Times: true, Decisions: true, Requests: true}},
		"from the variable": {variable: "6", want: shown{Times: true, Decisions: true, Requests: true}},
	} {
		t.Run(name, func(t *testing.T) {
			w := enterCluster(t, files{"pkg/a.yaml": thing("A", "a", "")})
			w.registry.Push("same:v1.0.0", "cat")
			t.Setenv("FNRUNNER_VERBOSE", test.variable)

			_, stderr := w.run(0, append([]string{"eval", "pkg", "-i", "same:v1.0.0"}, test.flags...)...)

			got := shown{
				Times:     strings.Contains(stderr, "\nTime: "),
				Decisions: strings.Contains(stderr, `pod="`+w.node.List()[0].Name+`"`),
				Requests:  strings.Contains(stderr, `verb="POST" path="/api/v1/namespaces/`+w.node.Namespace+`/pods`),
			}
			equal(t, got, test.want)
		})
	}
}

func TestNoLogLevelPrintsACredentialOrAResource(t *testing.T) {
	const secret = "made-up-secret"
	w := enterCluster(t, files{"pkg/a.yaml": thing("A", "a", "value: "+secret+"-in-file\n")})
	w.registry.Push("same:latest", "cat")
	kubeconfig, err := clientcmd.LoadFromFile(os.Getenv("KUBECONFIG"))
	w.must(err)
	kubeconfig.AuthInfos["admin"].Token = secret + "-token"
	w.must(clientcmd.WriteToFile(*kubeconfig, os.Getenv("KUBECONFIG")))
	login := base64.StdEncoding.EncodeToString([]byte("user:" + secret))
	w.write(files{"docker/config.json": `{"auths": {"` + w.registry.Listener.Addr().String() + `": {"auth": "` + login + `"}}}`})
	t.Setenv("DOCKER_CONFIG", "docker")
	key := strings.Split(string(testcluster.Config().KeyData), "\n")[1]

	for _, level := range []string{"-v=4", "-v=6", "-v=9", "-v=10"} {
		_, stderr := w.run(0, "eval", "pkg", "-i", "same", level, "--fresh",
			"--env", "PASSWORD="+secret+"-variable", "--", "password="+secret+"-config")
		for _, private := range []string{secret, login, key, "apiVersion", "Authorization", "Feature gate"} {
			if strings.Contains(stderr, private) {
				t.Errorf("%s prints %q:\n%s", level, private, stderr)
			}
		}
	}
}

func TestALogLevelMustBeANumber(t *testing.T) {
	enter(t, nil).says(1, `invalid argument "high" for "-v, --verbose" flag: it must be a level, such as 4 or 6`, "list", "-v=high")
	enter(t, nil).says(1, "needs an equals sign, as in -v=4", "eval", ".", "--exec", "cat", "-v", "4")
}
