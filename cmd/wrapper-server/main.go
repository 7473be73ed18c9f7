// Command wrapper-server serves one function over gRPC, inside its pod.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/wrapper"
)

func main() {
	evaluator.CompressFast()
	ctx, stop := signal.NotifyContext(context.Background(), wrapper.StopSignals()...)
	err := wrapper.Run(ctx, os.Stderr, os.Args)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "wrapper-server:", err)
		wrapper.WriteTerminationMessage(err)
		os.Exit(1)
	}
}
