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

// ClusterOf returns the cluster of the Helm that started a post-renderer, perhaps through a script. The caller is the
// post-renderer's parent process. Helm exports none of its flags, so this reads its command line from Linux's /proc.
// Helm is the nearest ancestor whose arguments name a post-renderer, whatever its file is called. If there is none, the
// result is nil.
func ClusterOf(caller int) *Cluster {
	for pid := caller; pid > 0; pid = process.StatOf(pid).Parent {
		line, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		if err != nil {
			return nil
		}
		argv := strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")
		if !slices.ContainsFunc(argv, isPostRendererFlag) {
			continue
		}
		command, ok := Parse(argv[1:])
		if !ok {
			return nil
		}
		cluster := command.Cluster()
		if cluster != nil && cluster.Kubeconfig != "" && !filepath.IsAbs(cluster.Kubeconfig) {
			dir, err := os.Readlink(fmt.Sprintf("/proc/%d/cwd", pid))
			if err != nil {
				return nil
			}
			cluster.Kubeconfig = filepath.Join(dir, cluster.Kubeconfig)
		}
		return cluster
	}
	return nil
}

func isPostRendererFlag(arg string) bool {
	name, _, _ := strings.Cut(arg, "=")
	return name == "--post-renderer"
}
