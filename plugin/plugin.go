// Package plugin is the kubectl fnrunner command.
//
// The commands are below internal/cmd, in the three groups of the help. Data goes to stdout,
// and everything else to stderr. Commands return their errors, and only Run prints them.
package plugin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/gcpace"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/internal/version"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cmd/cluster"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cmd/functions"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cmd/pods"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/shim"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/steps"
)

// pipeClosedStatus is the exit status that a shell reports for a process that SIGPIPE has ended.
const pipeClosedStatus = 141

// levelWithoutEquals matches kubectl's "-v 4" and "-v4". Here a bare -v has a meaning, so the number is read as an argument.
var levelWithoutEquals = regexp.MustCompile(` --?v ?\d+( |$)`)

// Main runs the plugin and exits. Unlike Run, it handles signals and tunes the garbage collector.
func Main() {
	gcpace.Start()
	evaluator.CompressFast()
	received := make(chan os.Signal, 1)
	signal.Notify(received, stopSignals...)
	ctx, stop := signal.NotifyContext(context.Background(), stopSignals...)
	// Catch SIGPIPE, so that a write to a closed pipe returns an error and the command can clean up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	status := Run(ctx, genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}, os.Args)
	stop()
	select {
	case stopSignal := <-received:
		dieOf(stopSignal.(syscall.Signal))
	default:
		os.Exit(status)
	}
}

// stopSignals cancel the running command.
var stopSignals = []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP}

// dieOf ends the process by a signal that it had caught. A shell stops its loop at Ctrl-C only if its child dies of the signal.
func dieOf(stopSignal syscall.Signal) {
	signal.Reset(stopSignal)
	if self, err := os.FindProcess(os.Getpid()); err == nil && self.Signal(stopSignal) == nil {
		time.Sleep(time.Second)
	}
	// The signal has no effect on Windows, or on a container's first process. Exit with the status that a shell would report.
	os.Exit(128 + int(stopSignal))
}

// Run runs the program and returns its exit status. The name in args[0] selects
// the plugin, its shell completion, or its shim for Docker or Helm.
func Run(ctx context.Context, streams genericiooptions.IOStreams, args []string) int {
	env, ctx := cli.NewEnv(ctx, streams)
	// Code that has no context of the command, as parts of client-go, finds the same logger.
	klog.SetLoggerWithOptions(env.Console.Logger(), klog.ContextualLogger(true))
	defer env.Console.Close()
	if shim.IsHelmPlugin() {
		env.Console.CopyToTerminal()
	}

	var err error
	failure := 1
	switch name := strings.TrimSuffix(filepath.Base(args[0]), ".exe"); {
	case shim.IsRuntime(name):
		err = functions.RunDockerShim(ctx, env, args[1:])
		failure = shim.FailureStatus
	case name == shim.Helm:
		err = functions.RunHelmShim(ctx, env, args[1:])
	case name == "kubectl_complete-fnrunner":
		err = execute(ctx, env, append([]string{cobra.ShellCompRequestCmd}, args[1:]...))
	default:
		err = execute(ctx, env, args[1:])
	}
	env.Close()

	status, isStatus := errors.AsType[cli.ExitStatus](err)
	switch {
	case errors.Is(context.Cause(ctx), cli.ErrPipeClosed):
		return pipeClosedStatus
	case isStatus || err == nil:
		return int(status)
	case ctx.Err() != nil:
		fmt.Fprintln(env.ErrOut, "error: interrupted")
	case !errors.Is(err, pipeline.ErrReported):
		fmt.Fprintln(env.ErrOut, "error:", cli.Explain(err))
		if levelWithoutEquals.MatchString(strings.Join(args, " ")) {
			fmt.Fprintln(env.ErrOut, "A log level needs an equals sign, as in -v=4.")
		}
	}
	return failure
}

func execute(ctx context.Context, env *cli.Env, args []string) error {
	root := newRoot(env)
	root.SetArgs(args)
	return root.ExecuteContext(ctx)
}

func newRoot(env *cli.Env) *cobra.Command {
	root := &cobra.Command{
		Use:               "kubectl-fnrunner",
		Annotations:       map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl fnrunner"},
		Short:             "Run kpt (KRM) functions in warm Kubernetes pods",
		Version:           version.Version,
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return cli.ReadEnvironment(cmd.Flags(), nil) },
	}
	root.SetVersionTemplate("Plugin:  {{.Version}}\n")
	root.SetIn(env.In)
	root.SetOut(env.Out)
	root.SetErr(env.ErrOut)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	env.AddFlags(root.PersistentFlags())
	root.SetGlobalNormalizationFunc(cli.NormalizeFlagName)
	env.AddCompletions(root)

	addGroup(root, "Functions", functions.Commands(env))
	addGroup(root, "Pods", pods.Commands(env))
	addGroup(root, "Cluster", cluster.Commands(env))
	root.AddCommand(cluster.NewKeepServer(), newPodSettingsTopic())
	root.SetHelpFunc(cli.PrintHelp)
	return root
}

func newPodSettingsTopic() *cobra.Command {
	topic := &cobra.Command{
		Use:   cli.PodSettingsTopic,
		Short: "List the flags for pods and images, which several commands share",
		Long: `Every command that may create a pod takes them. Each can also be given in the environment:
--pod-ready-timeout is FNRUNNER_POD_READY_TIMEOUT.`,
	}
	new(steps.PodFlags).Add(topic)
	return topic
}

func addGroup(root *cobra.Command, title string, commands []*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}
