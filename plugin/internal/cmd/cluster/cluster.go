// Package cluster holds the commands that install fnrunner, examine the installation and manage connections.
package cluster

import (
	"github.com/spf13/cobra"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/kubectl-fnrunner/fnrunner/internal/install"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

const unknown = "<unknown>"

// Commands returns them in the order of the help.
func Commands(env *cli.Env) []*cobra.Command {
	return []*cobra.Command{newInstall(env), newUninstall(env), newDoctor(env), newDisconnect(env), newVersion(env)}
}

func connectInstaller(env *cli.Env) (*cli.Cluster, install.Cluster, error) {
	env.IsDirect = true // these commands report on the cluster as it is for a new caller
	c, err := env.Connect()
	if err != nil {
		return nil, install.Cluster{}, err
	}
	client, err := kubernetes.NewForConfig(c.Config)
	if err != nil {
		return nil, install.Cluster{}, err
	}
	dynamicClient, err := dynamic.NewForConfig(c.Config)
	if err != nil {
		return nil, install.Cluster{}, err
	}
	return c, install.Cluster{Client: client, Dynamic: dynamicClient}, nil
}
