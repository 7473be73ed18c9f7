// Command fnrunner-all is the one program in the images of the webhook, the runner and the plugin.
// The name by which it is called says which of them it is.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	_ "golang.org/x/crypto/x509roots/fallback" // the images have no CA file

	"github.com/kubectl-fnrunner/fnrunner/internal/gcpace"
	"github.com/kubectl-fnrunner/fnrunner/internal/runner"
	"github.com/kubectl-fnrunner/fnrunner/plugin"
	"github.com/kubectl-fnrunner/fnrunner/webhook"
)

func main() {
	switch filepath.Base(os.Args[0]) {
	case "fnrunner-webhook":
		serve("fnrunner-webhook", webhook.Run)
	case "fnrunner-server", "server":
		gcpace.Start()
		serve("fnrunner-server", runner.Run)
	default:
		plugin.Main()
	}
}

func serve(name string, run func(ctx context.Context, stderr io.Writer, args []string) error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stderr, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(1)
	}
}
