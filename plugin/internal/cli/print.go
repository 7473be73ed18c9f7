package cli

import (
	"encoding/json"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/printers"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"
)

// PrintFlags are kubectl's -o, --template and related flags.
type PrintFlags struct{ *genericclioptions.PrintFlags }

// Add declares the flags. The formats in more are those that the command prints itself.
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

// Printer returns the printer that -o selects, or nil if the command is to print its table or report.
func (f *PrintFlags) Printer() (printers.ResourcePrinter, error) {
	if f.Format() == "wide" || (f.Format() == "" && *f.TemplatePrinterFlags.TemplateArgument == "") {
		return nil, nil //nolint:nilnil // The caller checks for nil.
	}
	return f.ToPrinter()
}

// PrintObjects prints pointers to objects as a List, as kubectl does. It prints a single object by itself, unless asList is set.
func PrintObjects[T any](printer printers.ResourcePrinter, out io.Writer, objects []T, asList bool) error {
	list := new(unstructured.UnstructuredList)
	list.SetAPIVersion("v1")
	list.SetKind("List")
	for _, object := range objects {
		if typed, ok := any(object).(runtime.Object); ok {
			if kinds, _, err := scheme.Scheme.ObjectKinds(typed); err == nil {
				typed.GetObjectKind().SetGroupVersionKind(kinds[0])
			}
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

// A FormatFlag is -o for a command that prints a report of its own, and no objects.
type FormatFlag string

// Add declares the flag.
func (f *FormatFlag) Add(cmd *cobra.Command) {
	cmd.Flags().StringVarP((*string)(f), "output", "o", "", "The `FORMAT`: json or yaml")
	CompleteWords(cmd, "output", "json", "yaml")
}

// Validate refuses any format but json and yaml.
func (f FormatFlag) Validate() error {
	if f != "" && f != "json" && f != "yaml" {
		return fmt.Errorf("-o: %q must be json or yaml", string(f))
	}
	return nil
}

// PrintAs prints a report as JSON or YAML.
func PrintAs[T any](format FormatFlag, out io.Writer, report T) error {
	if format == "json" {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(report)
	}
	text, err := yaml.Marshal(report)
	if err != nil {
		return err
	}
	_, err = out.Write(text)
	return err
}
