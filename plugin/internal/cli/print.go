package cli

import (
	"io"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/printers"
	"k8s.io/client-go/kubernetes/scheme"
)

// PrintFlags are kubectl's -o and its companions.
type PrintFlags struct{ *genericclioptions.PrintFlags }

// Add declares the flags, with any more formats that the command prints by itself.
func (f *PrintFlags) Add(cmd *cobra.Command, operation string, more ...string) {
	f.PrintFlags = genericclioptions.NewPrintFlags(operation).WithTypeSetter(scheme.Scheme)
	f.AddFlags(cmd)
	for _, format := range more {
		cmd.Flag("output").Usage += " Or " + format + "."
	}
	CompleteWords(cmd, "output", append(f.AllowedFormats(), more...)...)
}

// Format returns the value of -o.
func (f *PrintFlags) Format() string { return *f.OutputFormat }

// isHuman reports whether the command's own layout is wanted.
func (f *PrintFlags) isHuman() bool {
	return f.Format() == "wide" || (f.Format() == "" && *f.TemplatePrinterFlags.TemplateArgument == "")
}

// Printer returns nil for the command's own layout.
func (f *PrintFlags) Printer() (printers.ResourcePrinter, error) {
	if f.isHuman() {
		return nil, nil //nolint:nilnil // see above
	}
	return f.ToPrinter()
}

// PrintObjects prints one object as itself unless asList, and several as a List, as kubectl does.
func PrintObjects[T runtime.Object](printer printers.ResourcePrinter, out io.Writer, objects []T, asList bool) error {
	list := new(unstructured.UnstructuredList)
	list.SetAPIVersion("v1")
	list.SetKind("List")
	for _, object := range objects {
		if kinds, _, err := scheme.Scheme.ObjectKinds(object); err == nil {
			object.GetObjectKind().SetGroupVersionKind(kinds[0])
		}
		content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
		if err != nil {
			return err
		}
		list.Items = append(list.Items, unstructured.Unstructured{Object: content})
	}
	if len(objects) == 1 && !asList {
		return printer.PrintObj(&list.Items[0], out)
	}
	return printer.PrintObj(list, out)
}
