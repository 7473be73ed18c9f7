package pods

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/liggitt/tabwriter"
	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/cli-runtime/pkg/printers"
	"k8s.io/client-go/util/jsonpath"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/wrapperpb"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/workload"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// columns are those of the default table. Only -o wide shows those with a priority.
var columns = []metav1.TableColumnDefinition{
	{Name: "Name"}, {Name: "Image"}, {Name: "State"}, {Name: "Age"}, {Name: "Calls"}, {Name: "Retires in"}, {Name: "Owner"},
	{Name: "Node", Priority: 1}, {Name: "Digest", Priority: 1}, {Name: "Template", Priority: 1},
	{Name: "Isolation", Priority: 1}, {Name: "Wrapper", Priority: 1},
}

// A listPrinter prints evaluators in one of kubectl's output formats. Under --watch it is called for each change.
//
// It does not import kubectl's own get package, whose initialisation would double the start-up time of every command.
type listPrinter struct {
	// objects prints JSON, YAML and the like. It is nil if the output is a table.
	objects printers.ResourcePrinter
	table   printers.ResourcePrinter
	columns []metav1.TableColumnDefinition
	// paths holds the JSONPath of each custom column. sortBy is nil without --sort-by.
	paths  []*jsonpath.JSONPath
	sortBy *jsonpath.JSONPath
	out    io.Writer
	// aligned writes to out, and remembers the widths of the columns.
	aligned *tabwriter.Writer
}

func newListPrinter(out io.Writer, flags *cli.PrintFlags, options printers.PrintOptions, sortBy string) (*listPrinter, error) {
	p := &listPrinter{columns: columns, out: out, aligned: printers.GetNewTabWriter(out)}
	var err error
	if sortBy != "" {
		if p.sortBy, err = parsePath(sortBy); err != nil {
			return nil, cli.FlagError("sort-by", err)
		}
	}
	if format, spec, _ := strings.Cut(flags.Format(), "="); format == "custom-columns" {
		p.table = printers.NewTablePrinter(printers.PrintOptions{NoHeaders: options.NoHeaders})
		return p, p.parseColumns(spec)
	}
	options.Wide = flags.Format() == "wide"
	p.table = printers.NewTablePrinter(options)
	p.objects, err = flags.Printer()
	return p, err
}

func (p *listPrinter) parseColumns(spec string) error {
	p.columns = nil
	for column := range strings.SplitSeq(spec, ",") {
		header, text, ok := strings.Cut(column, ":")
		if !ok {
			return fmt.Errorf("-o custom-columns: %q must be HEADER:JSONPATH", column)
		}
		path, err := parsePath(text)
		if err != nil {
			return fmt.Errorf("-o custom-columns: %q: %w", column, err)
		}
		p.columns = append(p.columns, metav1.TableColumnDefinition{Name: header})
		p.paths = append(p.paths, path)
	}
	return nil
}

// parsePath parses a JSONPath with or without its braces and its first dot, as kubectl does.
func parsePath(text string) (*jsonpath.JSONPath, error) {
	path := jsonpath.New("").AllowMissingKeys(true)
	return path, path.Parse("{." + strings.TrimPrefix(strings.Trim(text, "{}"), ".") + "}")
}

func valueAt(path *jsonpath.JSONPath, object *unstructured.Unstructured) string {
	results, _ := path.FindResults(object.Object) // An index that is out of range gives no value.
	var values []string
	for _, value := range slices.Concat(results...) {
		values = append(values, fmt.Sprint(value.Interface()))
	}
	return strings.Join(values, ",")
}

// compareValues compares two numbers numerically, and any other values as text.
func compareValues(a, b string) int {
	numberA, errA := strconv.ParseFloat(a, 64)
	numberB, errB := strconv.ParseFloat(b, 64)
	if errA == nil && errB == nil {
		return cmp.Compare(numberA, numberB)
	}
	return strings.Compare(a, b)
}

// print prints the pods' and the refusals' rows. It describes several pods at a time.
func (p *listPrinter) print(ctx context.Context, s scope, pods []*corev1.Pod, refusals []workload.Refusal) error {
	all := make([]evaluator, len(pods))
	var probes errgroup.Group
	probes.SetLimit(16)
	for i, pod := range pods {
		probes.Go(func() (err error) {
			all[i], err = s.describe(ctx, pod)
			return err
		})
	}
	if err := probes.Wait(); err != nil {
		return err
	}
	if p.sortBy != nil {
		slices.SortStableFunc(all, func(a, b evaluator) int {
			return compareValues(valueAt(p.sortBy, a.object), valueAt(p.sortBy, b.object))
		})
	}
	var objects []*unstructured.Unstructured
	table := &metav1.Table{ColumnDefinitions: p.columns}
	for _, e := range all {
		objects = append(objects, e.object)
		table.Rows = append(table.Rows, metav1.TableRow{Object: runtime.RawExtension{Object: e.pod}, Cells: p.cells(e)})
	}
	if p.objects != nil {
		return cli.PrintObjects(p.objects, p.out, objects, true)
	}
	for _, refusal := range refusals {
		if p.paths == nil {
			table.Rows = append(table.Rows, refusalRow(refusal))
		}
	}
	return errors.Join(p.table.PrintObj(table, p.aligned), p.aligned.Flush())
}

func (p *listPrinter) cells(e evaluator) []any {
	if p.paths != nil {
		var cells []any
		for _, path := range p.paths {
			cells = append(cells, cmp.Or(valueAt(path, e.object), none))
		}
		return cells
	}
	name, _, _ := strings.Cut(podspec.Image(e.pod), "@")
	calls := unknown
	if e.Calls != nil {
		calls = strconv.FormatInt(*e.Calls, 10)
	}
	return []any{
		e.pod.Name,
		name,
		e.State,
		duration.HumanDuration(time.Since(e.pod.CreationTimestamp.Time)),
		calls,
		retiresIn(e.wrapper),
		cmp.Or(e.Owner, none),
		cmp.Or(e.pod.Spec.NodeName, none),
		cmp.Or(podspec.Digest(e.pod), none),
		cmp.Or(e.pod.Annotations[podspec.TemplateAnnotation], none),
		e.Isolation,
		cmp.Or(e.WrapperVersion, unknown),
	}
}

func refusalRow(r workload.Refusal) metav1.TableRow {
	object := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Labels: r.Template.Labels}}
	return metav1.TableRow{Object: runtime.RawExtension{Object: object}, Cells: []any{
		r.String(),
		cmp.Or(podspec.Image(&r.Template), none),
		refused,
		duration.HumanDuration(time.Since(r.CreationTimestamp.Time)),
		none, none, none, none, none, none, none, none,
	}}
}

const (
	unknown = "<unknown>"
	none    = "<none>"
	// refused is the state of a workload whose pods are not admitted.
	refused = "Refused"
	// nonconforming is the state of a pod that does not meet the contract.
	nonconforming = "Nonconforming"
	// notReady is the state of a pod whose wrapper answers, but whose Ready condition is false.
	notReady = "NotReady"
)

// An evaluator is a pod, and what list adds to its status.
type evaluator struct {
	evaluatorStatus
	pod *corev1.Pod
	// wrapper is the wrapper's status, or nil if it did not answer.
	wrapper *wrapperpb.StatusResponse
	// object is the pod with .status.evaluator, which -o and --sort-by read.
	object *unstructured.Unstructured
}

type evaluatorStatus struct {
	State          string `json:"state"`
	Calls          *int64 `json:"calls,omitempty"`
	Owner          string `json:"owner,omitempty"`
	Isolation      string `json:"isolation"`
	WrapperVersion string `json:"wrapperVersion,omitempty"`
}

// describe finds a pod's state and owner, and asks its wrapper for its status.
func (s scope) describe(ctx context.Context, pod *corev1.Pod) (evaluator, error) {
	wrapper, _ := s.Inventory().Probe(ctx, pod) // list shows <unknown> for an error, and inspect prints it.
	status := evaluatorStatus{
		State:          stateOf(pod, podstate.Investigate(ctx, s.Client, pod), wrapper),
		Owner:          ownerOf(pod),
		Isolation:      admission.Judge(pod).Isolation(),
		WrapperVersion: wrapper.GetVersion(),
	}
	if wrapper != nil {
		status.Calls = new(wrapper.GetCallsServed())
	}
	content, podErr := runtime.DefaultUnstructuredConverter.ToUnstructured(pod)
	added, addedErr := runtime.DefaultUnstructuredConverter.ToUnstructured(&status)
	if err := errors.Join(podErr, addedErr); err != nil {
		return evaluator{}, err
	}
	e := evaluator{evaluatorStatus: status, pod: pod, wrapper: wrapper, object: &unstructured.Unstructured{Object: content}}
	e.object.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Pod"))
	return e, unstructured.SetNestedMap(content, added, "status", "evaluator")
}

// ownerOf returns who manages a pod: its workload, fnrunner or Porch. It returns "" for a pod that a user created.
func ownerOf(pod *corev1.Pod) string {
	if controller := metav1.GetControllerOf(pod); controller != nil {
		name, isDeployments := strings.CutSuffix(controller.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
		if controller.Kind == "ReplicaSet" && isDeployments {
			return "deployment/" + name
		}
		return strings.ToLower(controller.Kind) + "/" + controller.Name
	}
	if podspec.IsOurs(pod) {
		return "fnrunner"
	}
	if _, isPorchs := pod.Labels[templating.PorchLabel]; isPorchs {
		return "porch"
	}
	return ""
}

// stateOf returns the word in the STATE column. A pod is Ready only if Kubernetes says so, even if its wrapper answers.
func stateOf(pod *corev1.Pod, state podstate.State, status *wrapperpb.StatusResponse) string {
	switch {
	case len(templating.Check(pod)) > 0:
		return nonconforming
	case state.Stage == podstate.Broken:
		return state.Stage.String()
	case status.GetCallsActive() > 0:
		return "Busy"
	case status != nil && state.Stage < podstate.Ready:
		return notReady
	}
	return state.Stage.String()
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
