// Package functions holds the commands that run functions, and that read and write packages.
package functions

import (
	"github.com/spf13/cobra"

	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/steps"
)

// Commands returns them in the order of the help.
func Commands(env *cli.Env) []*cobra.Command {
	return []*cobra.Command{
		newEval(env), newRender(env), newPostRender(env), newSource(env), newSink(env),
		newRun(env), newDoc(env), newShim(env), newImages(env), newRecover(env),
	}
}

func withRuntime(env *cli.Env, flags *steps.Flags, run func(*steps.Runtime) error) error {
	runtime, err := flags.NewRuntime(env)
	if err != nil {
		return err
	}
	defer runtime.Close()
	return run(runtime)
}
