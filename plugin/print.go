package plugin

import (
	"io"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/printers"
	"k8s.io/client-go/kubernetes/scheme"
)

// printFlags are kubectl's -o and its companions.
type printFlags struct{ *genericclioptions.PrintFlags }

func (f *printFlags) add(cmd *cobra.Command, operation string, more ...string) {
	f.PrintFlags = genericclioptions.NewPrintFlags(operation).WithTypeSetter(scheme.Scheme)
	f.AddFlags(cmd)
	for _, format := range more {
		cmd.Flag("output").Usage += " Or " + format + "."
	}
	completeWords(cmd, "output", append(f.AllowedFormats(), more...)...)
}

func (f *printFlags) format() string { return *f.OutputFormat }

// isHuman reports whether the command's own layout is wanted.
func (f *printFlags) isHuman() bool {
	return f.format() == "wide" || (f.format() == "" && *f.TemplatePrinterFlags.TemplateArgument == "")
}

// printer returns nil for the command's own layout.
func (f *printFlags) printer() (printers.ResourcePrinter, error) {
	if f.isHuman() {
		return nil, nil //nolint:nilnil // see above
	}
	return f.ToPrinter()
}

// printObjects prints one object as itself unless asList, and several as a List, as kubectl does.
func printObjects[T runtime.Object](printer printers.ResourcePrinter, out io.Writer, objects []T, asList bool) error {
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
