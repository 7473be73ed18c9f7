package plugin

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/atomicwrite"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/internal/plaintext"
	"github.com/kubectl-fnrunner/fnrunner/internal/sarif"
	"github.com/kubectl-fnrunner/fnrunner/internal/version"
)

// The rules of the findings that are no function's.
const (
	driftRule   = "fnrunner/drift"
	failureRule = "fnrunner/failure"
)

// An outcome collects what one run of eval or render did, over all of its packages.
type outcome struct {
	*outputFlags
	session *session
	// reports and findings are kept only for the flags that need them.
	reports  []pipeline.Report
	findings []sarif.Finding
	// changedFiles counts those that were written or, with --diff, would be.
	changedFiles int
}

// addReports also takes the error of the package that they belong to.
func (o *outcome) addReports(reports []pipeline.Report, failure error, kptfile string) {
	if o.resultsDir != "" {
		o.reports = append(o.reports, reports...)
	}
	isExplained := false
	for _, report := range reports {
		o.addFindings(report)
		isExplained = isExplained || report.Failed()
	}
	if failure != nil && !isExplained {
		o.addFinding(failureRule, sarif.Error, explain(failure).Error(), krm.Location{Path: kptfile})
	}
}

func (o *outcome) addFindings(report pipeline.Report) {
	repository, _, _ := image.Split(report.Image)
	rule := cmp.Or(report.Name, repository, report.Exec)
	hasError := false
	for _, result := range report.Results {
		level := levelOf(result)
		hasError = hasError || level == sarif.Error
		_, text, _ := strings.Cut(result.String(), "]")
		o.addFinding(rule, level, strings.TrimLeft(text, " :"), cmp.Or(result.Location, report.Step))
	}
	if report.Failed() && (!hasError || report.ExecutionError != "") {
		cause := cmp.Or(report.ExecutionError, fmt.Sprintf("the function exited with code %d", report.ExitCode))
		o.addFinding(rule, sarif.Error, strings.TrimSpace(cause+"\n"+report.Stderr), report.Step)
	}
}

func levelOf(result krm.Result) sarif.Level {
	switch {
	case strings.EqualFold(result.Severity, "error"):
		return sarif.Error
	case result.IsFinding():
		return sarif.Warning
	}
	return sarif.Note
}

func (o *outcome) addFinding(rule string, level sarif.Level, message string, location krm.Location) {
	if o.sarif == "" {
		return
	}
	path := location.Path
	if dir := realPath(filepath.Dir(path)); path != "" && dir != "" {
		path = filepath.Join(dir, filepath.Base(path))
		if rel := fromWorkingDir(path); filepath.IsLocal(rel) {
			path = rel
		}
	}
	message = plaintext.Escape(cmp.Or(message, "the function gave no message"))
	o.findings = append(o.findings, sarif.Finding{Rule: rule, Level: level, Message: message, Path: path, Line: location.Line})
}

func (o *outcome) addDrift(path string, change atomicwrite.Change) {
	verb := "change"
	if change.Before == nil {
		verb = "create"
	} else if change.After == nil {
		verb = "delete"
	}
	message := fmt.Sprintf("the functions would %s this file; run the command without --diff, and commit the result", verb)
	o.addFinding(driftRule, sarif.Warning, message, krm.Location{Path: path, Line: firstChangedLine(change)})
}

// finish writes the results, and returns the run's failure or the exit status that its changes call for.
func (o *outcome) finish(ctx context.Context, failure error, lead string) error {
	if failure == nil && o.diff && o.changedFiles == 0 && !o.display.quiet {
		fmt.Fprintln(o.session.ErrOut, "Nothing would change.")
	}
	err := pipeline.JoinFailures(failure, o.writeResults(ctx, failure != nil, lead), o.writeSARIF(ctx))
	switch {
	case err != nil || o.changedFiles == 0:
		return err
	case o.detailedExitCode:
		return exitStatus(2)
	case o.exitCode:
		return exitStatus(1)
	}
	return nil
}

func (o *outcome) writeResults(ctx context.Context, failed bool, lead string) error {
	if o.resultsDir == "" {
		return nil
	}
	name, err := pipeline.WriteResults(ctx, o.resultsDir, o.reports, failed)
	if err == nil && !o.display.quiet {
		fmt.Fprintf(o.session.ErrOut, "%sFor complete results, see %s\n", lead, name)
	}
	return err
}

func (o *outcome) writeSARIF(ctx context.Context) error {
	if o.sarif == "" {
		return nil
	}
	text, err := sarif.Encode(version.Version, o.findings)
	if err != nil {
		return err
	}
	// The findings of a run that was interrupted are written too.
	return flagError("sarif", atomicwrite.WriteFile(context.WithoutCancel(ctx), o.sarif, text))
}
