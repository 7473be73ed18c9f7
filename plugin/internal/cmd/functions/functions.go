// Package functions holds the commands that run functions, and that read and write packages. It also holds the docker
// and helm shims, which are the same commands behind another program's command line.
//
// A command is an options struct with the methods Complete, Validate and Run, as in kubectl. Flags that several commands
// share are small structs, such as outputFlags and guardFlags. Run reads a krm.Tree, gets a steps.Runtime that can call
// functions, and passes both to the pipeline package. For eval and render, an outcome then writes or diffs the result,
// collects the findings, and chooses the exit status.
package functions

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/steps"
)

// Commands returns this package's commands, in the order in which the help lists them.
func Commands(env *cli.Env) []*cobra.Command {
	return []*cobra.Command{
		newEval(env), newRender(env), newPostRender(env), newSource(env), newSink(env),
		newRun(env), newDoc(env), newShim(env), newImages(env), newRecover(env),
	}
}

// A runFunc is the part of a command that calls functions.
type runFunc func(context.Context, *cli.Env, *steps.Runtime) error

func withRuntime(ctx context.Context, env *cli.Env, flags *steps.Flags, run runFunc) error {
	runtime, err := flags.NewRuntime(env)
	if err != nil {
		return err
	}
	defer runtime.Close()
	return run(ctx, env, runtime)
}

// announceStdin says that the command waits for input, if stdin is a terminal. The command would otherwise seem to hang.
func announceStdin(env *cli.Env) {
	if file, ok := env.In.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		fmt.Fprintln(env.ErrOut, "Reading resources from stdin; Ctrl-D ends the input.")
	}
}

// printError prints an error that does not end the command, unless it is nil or has been printed. It returns an error that
// will not be printed again.
func printError(env *cli.Env, err error) error {
	if err == nil || errors.Is(err, pipeline.ErrReported) {
		return err
	}
	fmt.Fprintln(env.ErrOut, "error:", cli.Explain(err))
	return pipeline.ErrReported
}
