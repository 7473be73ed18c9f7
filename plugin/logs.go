package plugin

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/kubectl-fnrunner/fnrunner/internal/plaintext"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

type logsOptions struct {
	scope scopeFlags
	log   corev1.PodLogOptions
	tail  int64
}

func newLogs(s *session) *cobra.Command {
	o := new(logsOptions)
	cmd := &cobra.Command{
		Use:               "logs POD|KIND/NAME|IMAGE",
		Short:             "Print the log of an evaluator's wrapper",
		Long:              "The log has a line for each call. A function's own stderr goes to its caller.",
		Example:           `  kubectl fnrunner logs set-namespace -f --tail 20`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: s.completePods,
		RunE:              func(cmd *cobra.Command, args []string) error { return o.run(cmd.Context(), s, args[0]) },
	}
	o.scope.add(cmd)
	flags := cmd.Flags()
	flags.BoolVarP(&o.log.Follow, "follow", "f", false, "Keep printing new lines")
	flags.BoolVarP(&o.log.Previous, "previous", "p", false, "Print the log from before the container's last restart")
	flags.StringVarP(&o.log.Container, "container", "c", templating.FunctionContainer, "The container's `NAME`")
	flags.Int64Var(&o.tail, "tail", -1, "Print only the last `N` lines")
	return cmd
}

func (o *logsOptions) run(ctx context.Context, s *session, podOrImage string) error {
	c, err := s.connect()
	if err != nil {
		return err
	}
	pods, err := c.findEvaluators(ctx, podOrImage, o.scope)
	if err != nil {
		return err
	}
	if o.tail >= 0 {
		o.log.TailLines = &o.tail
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
			fmt.Fprint(s.Out, plaintext.Escape(line))
		}
		group.Go(func() error { return o.readLog(ctx, c, pod, printLine) })
	}
	return group.Wait()
}

func (o *logsOptions) readLog(ctx context.Context, c *cluster, pod *corev1.Pod, printLine func(string)) error {
	log, err := c.core.Pods(pod.Namespace).GetLogs(pod.Name, &o.log).Stream(ctx)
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
