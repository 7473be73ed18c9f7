// Command kubectl-fnrunner is the kubectl plugin that runs KRM functions in pods.
package main

import "github.com/kubectl-fnrunner/fnrunner/plugin"

func main() { plugin.Main() }
