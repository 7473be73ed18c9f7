// Package pods holds the commands that create, inspect and delete evaluator pods.
package pods

import (
	"github.com/spf13/cobra"

	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

// Commands returns them in the order of the help.
func Commands(env *cli.Env) []*cobra.Command {
	return []*cobra.Command{
		newCreate(env), newList(env), newInspect(env), newLogs(env), newDelete(env), newPrune(env), newCheck(env),
	}
}
