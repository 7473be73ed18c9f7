package helm

import (
	"bufio"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// startBelow runs a shell script with these arguments, and returns the id of a process that the script has started.
// To an observer, the script looks like a Helm of another name.
func startBelow(t *testing.T, dir string, args []string) int {
	t.Helper()
	// The shell takes the verb for the name of its script.
	check(t, writeFile(filepath.Join(dir, args[0]), strings.NewReader("sh -c 'echo $$; read line'; true")))
	cmd := exec.CommandContext(t.Context(), "sh", args...)
	cmd.Dir = dir
	stdin, err := cmd.StdinPipe()
	check(t, err)
	stdout, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() {
		_ = stdin.Close()
		_ = cmd.Wait()
	})
	line, err := bufio.NewReader(stdout).ReadString('\n')
	check(t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(line))
	check(t, err)
	return pid
}

func TestCaller(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	check(t, err)
	t.Setenv("HELM_KUBECONTEXT", "from-env")
	t.Setenv("HELM_KUBEAPISERVER", "")
	for args, want := range map[string]*Cluster{
		"install r c --post-renderer p":                         {Context: "from-env"},
		"upgrade r c --post-renderer=p --kube-context prod":     {Context: "prod"},
		"install r c --post-renderer p --kubeconfig /k":         {Context: "from-env", Kubeconfig: "/k"},
		"install r c --post-renderer p --kubeconfig k":          {Context: "from-env", Kubeconfig: dir + "/k"},
		"install r c --post-renderer p --kube-apiserver r.test": {Context: "from-env", APIServer: "r.test"},
		"install r c --post-renderer p --newer x":               nil,
		"diff r c --post-renderer p":                            nil,
		"install r c --kube-context prod":                       nil,
	} {
		t.Run(args, func(t *testing.T) {
			cluster, chart := Caller(startBelow(t, dir, strings.Fields(args)))
			if (chart == dir+"/c") != (want != nil) {
				t.Errorf("got the chart %q", chart)
			}
			if diff := cmp.Diff(want, cluster); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}
