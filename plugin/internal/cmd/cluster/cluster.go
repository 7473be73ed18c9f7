// Package cluster holds the commands about fnrunner's cluster side: install, uninstall, doctor, version and disconnect.
//
// Package install renders and applies the objects. The commands here turn flags into its Config, and use package trial
// to prove with a real pod that the result works. install records its flags in the cluster, for the next upgrade.
package cluster

import (
	"github.com/spf13/cobra"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/kubectl-fnrunner/fnrunner/internal/install"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

// Commands returns this package's commands.
func Commands(env *cli.Env) []*cobra.Command {
	return []*cobra.Command{newInstall(env), newUninstall(env), newDoctor(env), newDisconnect(env), newVersion(env)}
}

func connectInstaller(env *cli.Env) (*cli.Cluster, install.Cluster, error) {
	// Bypass any kept connection, whose cache would hide what a new caller sees.
	env.IsDirect = true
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
