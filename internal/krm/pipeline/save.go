package pipeline

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamledit"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// ErrNoKptfile means that there is no root Kptfile to save a function in.
var ErrNoKptfile = errors.New("there is no Kptfile")

// Save returns the resources with a function in the root Kptfile's pipeline. It
// takes the place of the one for which isSame holds, and reports whether it did.
func Save(
	resources []*krm.Resource, fn Function, validator bool, isSame func(Function) bool,
) (saved []*krm.Resource, replaced bool, err error) {
	i := rootKptfile(resources)
	if i < 0 {
		return nil, false, ErrNoKptfile
	}
	file := resources[i]
	parsed, err := parseKptfile(file.Node)
	if err != nil {
		return nil, false, fmt.Errorf("cannot save the function: %w", err)
	}
	entry, err := yamledit.FromValue(fn)
	if err != nil {
		return nil, false, err
	}
	key := "mutators"
	existing := parsed.mutators
	if validator {
		key = "validators"
		existing = parsed.validators
	}
	steps := items(file.Node, "pipeline", key)
	var lines []string
	for j, step := range steps {
		if isSame(existing[j]) {
			steps[j] = yamlnode.Set(entry, yamlnode.Get(step, "name"), "name")
			lines = append(lines, strconv.Itoa(existing[j].line))
		}
	}
	if len(lines) > 1 {
		return nil, false, fmt.Errorf("cannot save the function: %d %s of the Kptfile use it, on lines %s, "+
			"and only one can be updated; edit the Kptfile, or leave --save out", len(lines), key, strings.Join(lines, ", "))
	}
	replaced = len(lines) == 1
	if !replaced {
		steps = append(steps, entry)
	}
	saved = slices.Clone(resources)
	saved[i] = file.With(yamlnode.Set(file.Node, yamlnode.Sequence(steps...), "pipeline", key))
	return saved, replaced, nil
}
