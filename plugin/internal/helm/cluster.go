package helm

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/process"
)

// A Cluster identifies the cluster that Helm was told to use. An empty field means the default.
type Cluster struct {
	Kubeconfig string
	Context    string
	// APIServer is set if Helm was given a server address that overrides the kubeconfig's.
	APIServer string
}

// Cluster returns the cluster that the command's flags and Helm's variables select, or nil if Err is set.
func (c Command) Cluster() *Cluster {
	if c.Err != nil {
		return nil
	}
	return &Cluster{
		Kubeconfig: c.flag("kubeconfig"),
		Context:    cmp.Or(c.flag("kube-context"), os.Getenv("HELM_KUBECONTEXT")),
		APIServer:  cmp.Or(c.flag("kube-apiserver"), os.Getenv("HELM_KUBEAPISERVER")),
	}
}

// Caller returns the cluster and the chart argument of the Helm that started a post-renderer, perhaps through a script.
// The parent is the post-renderer's parent process. The chart is made an absolute path, which exists only if it is local.
//
// Helm exports none of its flags, so this reads its command line from Linux's /proc. Helm is the nearest ancestor whose
// arguments name a post-renderer, whatever its file is called. If there is none, the cluster is nil.
func Caller(parent int) (cluster *Cluster, chart string) {
	for pid := parent; pid > 0; pid = process.StatOf(pid).Parent {
		line, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		if err != nil {
			return nil, ""
		}
		argv := strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")
		if !slices.ContainsFunc(argv, isPostRendererFlag) {
			continue
		}
		command, ok := Parse(argv[1:])
		dir, err := os.Readlink(fmt.Sprintf("/proc/%d/cwd", pid))
		if !ok || command.Err != nil || err != nil {
			return nil, ""
		}
		cluster = command.Cluster()
		cluster.Kubeconfig = inDir(dir, cluster.Kubeconfig)
		return cluster, inDir(dir, command.Chart())
	}
	return nil, ""
}

func inDir(dir, name string) string {
	if name == "" || filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(dir, name)
}

func isPostRendererFlag(arg string) bool {
	name, _, _ := strings.Cut(arg, "=")
	return name == "--post-renderer"
}
