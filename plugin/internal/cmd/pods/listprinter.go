package pods

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/liggitt/tabwriter"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/duration"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/cli-runtime/pkg/printers"
	"k8s.io/client-go/util/jsonpath"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/workload"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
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
	// aligned remembers the widths of the columns.
	aligned *tabwriter.Writer
}

func newListPrinter(flags *cli.PrintFlags, options printers.PrintOptions, sortBy string) (*listPrinter, error) {
	p := &listPrinter{columns: columns}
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

// A listed is an evaluator, with the object that -o and --sort-by read.
type listed struct {
	evaluator
	object *unstructured.Unstructured
}

func (p *listPrinter) print(out io.Writer, evaluators []evaluator, refusals []workload.Refusal) error {
	all := make([]listed, len(evaluators))
	for i, e := range evaluators {
		object, err := e.object()
		if err != nil {
			return err
		}
		all[i] = listed{evaluator: e, object: object}
	}
	if p.sortBy != nil {
		slices.SortStableFunc(all, func(a, b listed) int {
			return compareValues(valueAt(p.sortBy, a.object), valueAt(p.sortBy, b.object))
		})
	}
	var objects []*unstructured.Unstructured
	table := &metav1.Table{ColumnDefinitions: p.columns}
	for _, l := range all {
		objects = append(objects, l.object)
		table.Rows = append(table.Rows, metav1.TableRow{Object: runtime.RawExtension{Object: l.pod}, Cells: p.cells(l)})
	}
	if p.objects != nil {
		return cli.PrintObjects(p.objects, out, objects, true)
	}
	for _, refusal := range refusals {
		if p.paths == nil {
			table.Rows = append(table.Rows, refusalRow(refusal))
		}
	}
	if p.aligned == nil {
		p.aligned = printers.GetNewTabWriter(out)
	}
	return errors.Join(p.table.PrintObj(table, p.aligned), p.aligned.Flush())
}

func (e evaluator) object() (*unstructured.Unstructured, error) {
	pod, podErr := runtime.DefaultUnstructuredConverter.ToUnstructured(e.pod)
	var own map[string]any
	text, _ := json.Marshal(e) // Strings and a number always encode.
	if err := errors.Join(podErr, kjson.Unmarshal(text, &own)); err != nil {
		return nil, err
	}
	object := &unstructured.Unstructured{Object: pod}
	object.SetAPIVersion("v1")
	object.SetKind("Pod")
	return object, unstructured.SetNestedMap(pod, own, "status", "evaluator")
}

func (p *listPrinter) cells(l listed) []any {
	if p.paths != nil {
		var cells []any
		for _, path := range p.paths {
			cells = append(cells, cmp.Or(valueAt(path, l.object), none))
		}
		return cells
	}
	name, _, _ := strings.Cut(podspec.Image(l.pod), "@")
	calls := unknown
	if l.Calls != nil {
		calls = strconv.FormatInt(*l.Calls, 10)
	}
	return []any{
		l.pod.Name,
		name,
		l.State,
		duration.HumanDuration(time.Since(l.pod.CreationTimestamp.Time)),
		calls,
		retiresIn(l.wrapper),
		cmp.Or(l.Owner, none),
		cmp.Or(l.pod.Spec.NodeName, none),
		cmp.Or(podspec.Digest(l.pod), none),
		cmp.Or(l.pod.Annotations[podspec.TemplateAnnotation], none),
		l.Isolation,
		cmp.Or(l.WrapperVersion, unknown),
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
