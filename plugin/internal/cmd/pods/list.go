package pods

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/workload"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/wrapperpb"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

const (
	unknown = "<unknown>"
	none    = "<none>"
	// refused is the state of a workload whose pods are not admitted.
	refused = "Refused"
)

// columns with a priority are for -o wide.
var columns = []metav1.TableColumnDefinition{
	{Name: "Name"}, {Name: "Image"}, {Name: "State"}, {Name: "Age"}, {Name: "Calls"}, {Name: "Retires in"},
	{Name: "Node", Priority: 1}, {Name: "Digest", Priority: 1}, {Name: "Template", Priority: 1},
}

type listOptions struct {
	scope   scopeFlags
	print   cli.PrintFlags
	table   printers.PrintOptions
	printer printers.ResourcePrinter
}

func newList(env *cli.Env) *cobra.Command {
	o := new(listOptions)
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List evaluator pods",
		Example: `  kubectl fnrunner list -A -o wide
  kubectl fnrunner list -l team=payments -o name`,
		Args: cobra.NoArgs,
		RunE: env.RunE(o),
	}
	o.scope.add(cmd)
	o.print.Add(cmd, "", "wide")
	cmd.Flags().BoolVar(&o.table.NoHeaders, "no-headers", false, "Leave out the table's header")
	cmd.Flags().BoolVar(&o.table.ShowLabels, "show-labels", false, "Show the pods' labels in a last column")
	return cmd
}

func (o *listOptions) Complete(*cobra.Command, []string) (err error) {
	o.printer, err = o.print.Printer()
	return err
}

func (o *listOptions) Validate() error { return o.scope.validate() }

func (o *listOptions) Run(ctx context.Context, env *cli.Env) error {
	c, err := o.scope.connect(env)
	if err != nil {
		return err
	}
	pods, err := c.evaluators(ctx)
	if err != nil {
		return err
	}
	refusals, err := c.Inventory().Refusals(ctx, c.chosen)
	if err != nil {
		env.Console.Warn("cannot look for workloads whose pods are refused: " + cli.Explain(err).Error())
	}
	defer func() {
		for _, refusal := range refusals {
			env.Console.Warn(refusal.Error())
		}
	}()
	if o.printer != nil {
		return cli.PrintObjects(o.printer, env.Out, pods, true)
	}
	if len(pods) == 0 && len(refusals) == 0 {
		fmt.Fprintf(env.ErrOut, "No evaluator pods found%s.\n", c.within())
		return nil
	}
	table := &metav1.Table{ColumnDefinitions: columns, Rows: make([]metav1.TableRow, len(pods))}
	var probes errgroup.Group
	probes.SetLimit(16)
	for i, pod := range pods {
		probes.Go(func() error {
			status, _ := c.Inventory().Probe(ctx, pod) // inspect tells why there is none
			table.Rows[i] = row(pod, podstate.Investigate(ctx, c.Client, pod), status)
			return nil
		})
	}
	_ = probes.Wait()
	for _, refusal := range refusals {
		table.Rows = append(table.Rows, refusalRow(refusal))
	}
	o.table.Wide = o.print.Format() == "wide"
	o.table.WithNamespace = o.scope.allNamespaces
	return printers.NewTablePrinter(o.table).PrintObj(table, env.Out)
}

func refusalRow(r workload.Refusal) metav1.TableRow {
	object := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Labels: r.Template.Labels}}
	return metav1.TableRow{Object: runtime.RawExtension{Object: object}, Cells: []any{
		r.String(),
		cmp.Or(podspec.Image(&r.Template), none),
		refused,
		duration.HumanDuration(time.Since(r.CreationTimestamp.Time)),
		none, none, none, none, none,
	}}
}

func row(pod *corev1.Pod, state podstate.State, status *wrapperpb.StatusResponse) metav1.TableRow {
	ref, tag, digest := image.Split(podspec.Image(pod))
	if tag != "" {
		ref += ":" + tag
	}
	calls := unknown
	if status != nil {
		calls = strconv.FormatInt(status.GetCallsServed(), 10)
	}
	return metav1.TableRow{Object: runtime.RawExtension{Object: pod}, Cells: []any{
		pod.Name,
		ref,
		stateOf(pod, state, status),
		duration.HumanDuration(time.Since(pod.CreationTimestamp.Time)),
		calls,
		retiresIn(status),
		cmp.Or(pod.Spec.NodeName, none),
		cmp.Or(digest, none),
		cmp.Or(pod.Annotations[podspec.TemplateAnnotation], none),
	}}
}

// stateOf believes a wrapper that answers over a status that lags.
func stateOf(pod *corev1.Pod, state podstate.State, status *wrapperpb.StatusResponse) string {
	switch {
	case len(templating.Check(pod)) > 0:
		return "Nonconforming"
	case state.Stage == podstate.Broken:
		return state.Stage.String()
	case status.GetCallsActive() > 0:
		return "Busy"
	case status != nil && !podspec.NeedsReady(pod):
		return podstate.Ready.String()
	default:
		return state.Stage.String()
	}
}

func retiresIn(status *wrapperpb.StatusResponse) string {
	if status == nil {
		return unknown
	}
	if status.RetiresInMs == nil {
		return "never"
	}
	return duration.HumanDuration(time.Duration(status.GetRetiresInMs()) * time.Millisecond)
}
