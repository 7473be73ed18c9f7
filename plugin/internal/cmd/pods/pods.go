// Package pods holds the commands that create, check, list, inspect and delete evaluator pods.
//
// An evaluator is any pod with the evaluator's label, whoever created it. An argument names pods by their name, by a
// workload's KIND/NAME or by an image, which package inventory resolves. A pod that fnrunner did not create is
// deleted only if the user names it, selects it by label or passes --all.
package pods

import (
	"github.com/spf13/cobra"

	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

// Commands returns this package's commands.
func Commands(env *cli.Env) []*cobra.Command {
	return []*cobra.Command{
		newCreate(env), newList(env), newInspect(env), newLogs(env), newDelete(env), newPrune(env), newCheck(env),
	}
}
