package pods

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/kubectl-fnrunner/fnrunner/internal/plaintext"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

type logsOptions struct {
	scopeFlags
	log    corev1.PodLogOptions
	tail   int64
	since  time.Duration
	target string
}

func newLogs(env *cli.Env) *cobra.Command {
	o := new(logsOptions)
	cmd := &cobra.Command{
		Use:               "logs POD|KIND/NAME|IMAGE",
		Short:             "Print the log of an evaluator's wrapper",
		Long:              "The log has a line for each call. A function's own stderr goes to its caller.",
		Example:           `  kubectl fnrunner logs set-namespace -f --tail 20`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: env.CompletePods,
		RunE:              env.RunE(o),
	}
	o.addScope(cmd)
	flags := cmd.Flags()
	flags.BoolVarP(&o.log.Follow, "follow", "f", false, "Keep printing new lines")
	flags.BoolVarP(&o.log.Previous, "previous", "p", false, "Print the log from before the container's last restart")
	flags.StringVarP(&o.log.Container, "container", "c", templating.FunctionContainer, "The container's `NAME`")
	flags.DurationVar(&o.since, "since", 0, "Print only lines that are newer than this, such as 5m")
	flags.BoolVar(&o.log.Timestamps, "timestamps", false, "Begin each line with the time that the kubelet recorded")
	flags.Int64Var(&o.tail, "tail", -1, "Print only the last `N` lines")
	return cmd
}

func (o *logsOptions) Complete(_ *cobra.Command, args []string) error {
	o.target = args[0]
	if o.since != 0 {
		o.log.SinceSeconds = new(int64(math.Ceil(o.since.Seconds())))
	}
	if o.tail >= 0 {
		o.log.TailLines = &o.tail
	}
	return nil
}

func (o *logsOptions) Validate() error {
	var refuse cli.Refusals
	refuse.If(o.since < 0, "--since: %s must be positive", o.since)
	return refuse.Err(o.scopeFlags.Validate())
}

func (o *logsOptions) Run(ctx context.Context, env *cli.Env) error {
	c, err := o.connect(env)
	if err != nil {
		return err
	}
	pods, err := c.findEvaluators(ctx, o.target)
	if err != nil {
		return err
	}
	var group errgroup.Group
	if !o.log.Follow {
		group.SetLimit(1)
	}
	var printing sync.Mutex
	for _, pod := range pods {
		printLine := func(line string) {
			if len(pods) > 1 {
				line = "[" + pod.Name + "] " + line
			}
			printing.Lock()
			defer printing.Unlock()
			fmt.Fprint(env.Out, plaintext.Escape(line))
		}
		group.Go(func() error { return o.readLog(ctx, c, pod, printLine) })
	}
	return group.Wait()
}

func (o *logsOptions) readLog(ctx context.Context, c scope, pod *corev1.Pod, printLine func(string)) error {
	// A new pod answers calls before its status shows that it runs, and until then the kubelet refuses to read its log.
	isStarting := func(err error) bool { return ctx.Err() == nil && strings.Contains(err.Error(), "is waiting to start") }
	var log io.ReadCloser
	err := retry.OnError(wait.Backoff{Duration: 250 * time.Millisecond, Steps: 12}, isStarting, func() (err error) {
		log, err = c.Client.Pods(pod.Namespace).GetLogs(pod.Name, &o.log).Stream(ctx)
		return err
	})
	if err != nil {
		return kube.Explain(err)
	}
	defer log.Close()
	lines := bufio.NewReader(log)
	for {
		line, err := lines.ReadString('\n')
		if line != "" {
			printLine(line)
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}
