package templating

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/merge"
)

// A decoder collects the warnings and errors about one source. Each names the source, the line and the field.
type decoder struct {
	source   string
	warnings []string
	errs     []error
}

func (d *decoder) describe(at *yaml.Node, path, problem string) string {
	parts := []string{d.source}
	if at != nil && at.Line > 0 {
		parts = append(parts, fmt.Sprintf("line %d", at.Line))
	}
	if path != "" {
		parts = append(parts, path)
	}
	return strings.Join(append(parts, problem), ": ")
}

func (d *decoder) warn(at *yaml.Node, path, problem string) {
	d.warnings = append(d.warnings, d.describe(at, path, problem))
}

func (d *decoder) fail(at *yaml.Node, path, problem string) {
	d.errs = append(d.errs, errors.New(d.describe(at, path, problem)))
}

func (d *decoder) err() error { return errors.Join(d.errs...) }

// decode returns a tree as JSON that fits the API type, and records each mistake in it.
func (d *decoder) decode(root *yaml.Node, typ reflect.Type) merge.Object {
	var typed yamlnode.Decoder
	content, _ := typed.JSON(root, typ).(merge.Object)
	for _, problem := range typed.Warnings {
		d.warn(problem.Node, problem.Field, problem.Text)
	}
	for _, problem := range typed.Errors {
		d.fail(problem.Node, problem.Field, problem.Text)
	}
	return content
}
