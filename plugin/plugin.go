// Package plugin is the kubectl fnrunner command.
//
// Each command has a file, in which flags become options and options run. Data
// goes to stdout and all else to stderr, and an error is printed once, by Run.
package plugin

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // as kubectl has them
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/gcpace"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/shim"
)

// Run runs the program and returns its exit status. The name in args[0] selects
// the plugin, its shell completion, or its stand-in for a container runtime.
func Run(ctx context.Context, streams genericiooptions.IOStreams, args []string) int {
	gcpace.Start()
	klog.SetLogger(logr.Discard()) // client-go logs what it also returns
	s := newSession(ctx, streams)
	defer s.console.close()
	if isHelmPlugin() {
		s.console.copyToTerminal()
	}
	var err error
	failure := 1
	switch name := strings.TrimSuffix(filepath.Base(args[0]), ".exe"); {
	case shim.IsRuntime(name):
		err = standIn(ctx, s, args[1:])
		failure = shim.FailureStatus
	case name == "kubectl_complete-fnrunner":
		err = execute(ctx, s, append([]string{cobra.ShellCompRequestCmd}, args[1:]...))
	default:
		err = execute(ctx, s, args[1:])
	}
	s.close()
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	switch {
	case err == nil:
		s.suggestKeeping()
		return 0
	case ctx.Err() != nil:
		fmt.Fprintln(s.ErrOut, "error: interrupted")
	case !errors.Is(err, pipeline.ErrReported):
		fmt.Fprintln(s.ErrOut, "error:", explain(err))
	}
	return failure
}

// An exitStatus ends the program with nothing more to say.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func execute(ctx context.Context, s *session, args []string) error {
	root := newRoot(s)
	root.SetArgs(args)
	return root.ExecuteContext(ctx)
}

func newRoot(s *session) *cobra.Command {
	root := &cobra.Command{
		Use:               "kubectl-fnrunner",
		Annotations:       map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl fnrunner"},
		Short:             "Run kpt (KRM) functions in warm Kubernetes pods",
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return readEnvironment(cmd.Flags(), nil) },
	}
	root.SetIn(s.In)
	root.SetOut(s.Out)
	root.SetErr(s.ErrOut)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	s.addFlags(root.PersistentFlags())
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			cmd.SetUsageFunc(printUsage)
			root.AddCommand(cmd)
		}
	}
	group("Functions", newEval(s), newRender(s), newPostRender(s), newSource(s), newSink(s),
		newRun(s), newShim(s), newImages(s), newRecover(s))
	group("Pods", newCreate(s), newList(s), newInspect(s), newLogs(s), newDelete(s), newPrune(s), newCheck(s))
	group("Cluster", newInstall(s), newUninstall(s), newDoctor(s), newDisconnect(s), newVersion(s))
	root.AddCommand(newKeepServer())
	_ = root.RegisterFlagCompletionFunc("namespace", s.completeNamespaces) // the flag exists
	return root
}
