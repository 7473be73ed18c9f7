// Command kubectl-fnrunner is the kubectl plugin that runs KRM functions in pods.
package main

import (
	_ "github.com/kubectl-fnrunner/fnrunner/internal/gcpace/early" // for a quick start
	"github.com/kubectl-fnrunner/fnrunner/plugin"
)

func main() { plugin.Main() }
