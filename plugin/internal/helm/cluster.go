package helm

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/process"
)

// A Cluster is the one that Helm was told to use. What is "" is the kubeconfig's default.
type Cluster struct {
	Kubeconfig string
	Context    string
	// APIServer is set if Helm goes past the kubeconfig.
	APIServer string
}

// Cluster returns nil if the command line could not be read.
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

var programName = regexp.MustCompile(`^helm[-_.v0-9]*$`)

// ClusterOfCaller returns the cluster of the Helm that has started this process, perhaps through a script.
// Helm exports none of its flags, so this needs Linux's /proc. It returns nil if it finds no Helm.
func ClusterOfCaller() *Cluster {
	for pid := os.Getppid(); pid > 0; pid = process.StatOf(pid).Parent {
		line, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		if err != nil {
			return nil
		}
		argv := strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")
		if !programName.MatchString(filepath.Base(argv[0])) {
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
