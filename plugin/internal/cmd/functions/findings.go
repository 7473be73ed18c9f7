package functions

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/atomicwrite"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/internal/plaintext"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/sarif"
)

// These are the SARIF rules for fnrunner's own findings. A function's findings have its step as their rule.
const (
	driftRule   = "fnrunner/drift"
	failureRule = "fnrunner/failure"
)

// stdinName is the file name of a finding about standard input.
const stdinName = "stdin"

// homeOf returns the file at which eval reports a finding with no location: the Kptfile, or else
// the first file. The tree is nil if none was read.
func homeOf(source string, tree *krm.Tree) string {
	if source == "-" {
		return stdinName
	}
	if tree == nil || len(tree.Resources) == 0 {
		return source
	}
	at := slices.IndexFunc(tree.Resources, func(r *krm.Resource) bool { return r.File() == krm.Kptfile })
	return tree.Show(tree.Resources[max(at, 0)].File())
}

// findingsOf returns the findings of one package. One with no location is put in the file home,
// since GitHub refuses a log in which any finding lacks a file.
func findingsOf(reports []pipeline.Report, failure error, home string) []sarif.Finding {
	var findings []sarif.Finding
	for _, report := range reports {
		findings = append(findings, stepFindings(report, cmp.Or(report.Step, krm.Location{Path: home}))...)
	}
	_, isEmptied := errors.AsType[pipeline.EmptiedError](failure)
	isExplained := slices.ContainsFunc(reports, pipeline.Report.Failed) && !isEmptied
	if failure == nil || isExplained {
		return findings
	}
	faults := krm.FileErrors(failure)
	for _, fault := range faults {
		findings = append(findings, newFinding(failureRule, sarif.Error, cli.Explain(fault.Err).Error(), fault.Location))
	}
	if len(faults) == 0 {
		findings = append(findings, newFinding(failureRule, sarif.Error, cli.Explain(failure).Error(), krm.Location{Path: home}))
	}
	return findings
}

func stepFindings(report pipeline.Report, step krm.Location) []sarif.Finding {
	repository, _, _ := image.Split(report.Image)
	rule := cmp.Or(report.Name, repository, report.Exec)
	var findings []sarif.Finding
	if report.Warning != "" {
		findings = append(findings, newFinding(rule, sarif.Warning, report.Warning, step))
	}
	for _, result := range report.Results {
		// GitHub shows only the first location of a SARIF result, so each location gets a result of its own.
		for _, location := range slices.Compact(result.LocationsOr(step)) {
			findings = append(findings, newFinding(rule, levelOf(result), result.Summary()+result.Ambiguity(), location))
		}
	}
	hasError := slices.ContainsFunc(report.Results, krm.Result.IsError)
	if report.ExecutionError != "" || (report.ExitCode != 0 && !hasError) {
		cause := cmp.Or(report.ExecutionError, fmt.Sprintf("the function exited with code %d", report.ExitCode))
		findings = append(findings, newFinding(rule, sarif.Error, strings.TrimSpace(cause+"\n"+report.Stderr), step))
	}
	return findings
}

func levelOf(result krm.Result) sarif.Level {
	switch {
	case result.IsError():
		return sarif.Error
	case result.IsFinding():
		return sarif.Warning
	}
	return sarif.Note
}

func driftFinding(change atomicwrite.Change, location krm.Location) sarif.Finding {
	verb := "change"
	if change.Before == nil {
		verb = "create"
	} else if change.After == nil {
		verb = "delete"
	}
	message := fmt.Sprintf("the functions would %s this file; run the command without --diff, and commit the result", verb)
	return newFinding(driftRule, sarif.Warning, message, location)
}

func newFinding(rule string, level sarif.Level, message string, location krm.Location) sarif.Finding {
	message = plaintext.Escape(cmp.Or(message, "the function gave no message"))
	return sarif.Finding{Rule: rule, Level: level, Message: message, Path: location.Path, Line: location.Line}
}

// fromRepositoryRoot makes each finding's path relative to the root of its git checkout, as code hosts expect.
func fromRepositoryRoot(findings []sarif.Finding) []sarif.Finding {
	findings = slices.Clone(findings)
	paths := map[string]string{stdinName: stdinName}
	for i, finding := range findings {
		if paths[finding.Path] == "" {
			paths[finding.Path] = repositoryPath(finding.Path)
		}
		findings[i].Path = paths[finding.Path]
	}
	return findings
}

// repositoryPath returns a file's path from the root of the working directory's checkout, which includes its submodules.
// For a file outside that, the path starts at its own checkout or the working directory, or else is absolute.
func repositoryPath(path string) string {
	path = resolveDirs(path)
	cwd := cli.RealPath(".")
	for _, root := range []string{repositoryOf(cwd), repositoryOf(filepath.Dir(path)), cwd} {
		if rel, err := filepath.Rel(root, path); err == nil && filepath.IsLocal(rel) {
			return rel
		}
	}
	return path
}
