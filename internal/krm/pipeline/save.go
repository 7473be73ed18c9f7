package pipeline

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamledit"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// ErrNoKptfile means that there is no root Kptfile to save a function in.
var ErrNoKptfile = errors.New("there is no Kptfile")

// Save returns the resources with a function added to the root Kptfile's pipeline. If isSame is true for one existing
// step, the function replaces that step. If it is true for several, Save fails.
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
			steps[j] = keepComments(step, yamlnode.Set(entry, yamlnode.Get(step, "name"), "name"))
			lines = append(lines, strconv.Itoa(existing[j].line))
		}
	}
	if len(lines) > 1 {
		return nil, false, fmt.Errorf("cannot save the function: %d %s of the Kptfile use it, on lines %s, "+
			"and only one can be updated; edit the Kptfile by hand", len(lines), key, strings.Join(lines, ", "))
	}
	replaced = len(lines) == 1
	if !replaced {
		steps = append(steps, entry)
	}
	saved = slices.Clone(resources)
	saved[i], err = editKptfile(file, yamlnode.Set(file.Node, yamlnode.Sequence(steps...), "pipeline", key))
	if err != nil {
		return nil, false, fmt.Errorf("cannot save the function: %w", err)
	}
	return saved, replaced, nil
}

// commentStart matches the start of a comment, or of text that looks like one inside a string.
var commentStart = regexp.MustCompile(`(?m)(^|[ \t])#`)

// editKptfile returns the Kptfile with new data. It fails if its text would lose a comment. keepComments should prevent
// that, but it sees only the comments that the YAML parser reports.
func editKptfile(file *krm.Resource, data *yaml.Node) (*krm.Resource, error) {
	edited := file.With(data)
	before, beforeErr := krm.Unwrap([]*krm.Resource{file})
	after, afterErr := krm.Unwrap([]*krm.Resource{edited})
	if err := errors.Join(beforeErr, afterErr); err != nil {
		return nil, err
	}
	isLost := func(piece string) bool { return !bytes.Contains(after, []byte(piece)) }
	text := string(before)
	for _, match := range commentStart.FindAllStringIndex(text, -1) {
		start := match[1] - 1
		comment, _, _ := strings.Cut(text[start:], "\n")
		if !slices.ContainsFunc(yamlnode.Pieces(comment), isLost) {
			continue
		}
		// It is a comment, and no part of a string, if the data is the same without it.
		if yamledit.Says(text[:start]+text[start+len(comment):], file.Node) {
			return nil, fmt.Errorf("the edit would lose the comment %q; move it above its step, and try again", comment)
		}
	}
	return edited, nil
}

// keepComments returns next, which is to replace the step old, with the comments that the replacement would lose.
// Those belong to fields that next lacks, and move above the step.
func keepComments(old, next *yaml.Node) *yaml.Node {
	kept := yamlnode.CountComments(yamledit.Verbatim.Merge(old, next))
	step := *next
	step.HeadComment = old.HeadComment
	for _, line := range commentLinesOf(old) {
		isLost := false
		for _, piece := range yamlnode.Pieces(line) {
			kept[piece]--
			isLost = isLost || kept[piece] < 0
		}
		if isLost {
			step.HeadComment = yamlnode.JoinComments(step.HeadComment, line)
		}
	}
	return &step
}

func commentLinesOf(n *yaml.Node) []string {
	lines := strings.Split(n.HeadComment+"\n"+n.LineComment, "\n")
	for _, child := range n.Content {
		lines = append(lines, commentLinesOf(child)...)
	}
	return append(lines, strings.Split(n.FootComment, "\n")...)
}
