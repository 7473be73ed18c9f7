package functions

import (
	"cmp"
	"context"
	"fmt"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/atomicwrite"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/internal/version"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/sarif"
)

// An outcome collects what one run of eval or render did, over all of its packages.
type outcome struct {
	*outputFlags
	env *cli.Env
	// reports are collected only for --results-dir, and findings only for --sarif.
	reports  []pipeline.Report
	findings []sarif.Finding
	// changedFiles counts the files that were written or, with --diff, would be.
	changedFiles int
	traceErr     error
	// texts holds back stdout until every package has succeeded. Piped to kubectl apply --prune, a part would delete the rest.
	texts [][]byte
	// files does the same for --overwrite. It is nil if there is no package at all, so that the directory is not emptied.
	files *krm.Output
}

func (f *outputFlags) begin(env *cli.Env) (*outcome, error) {
	return &outcome{outputFlags: f, env: env}, f.display.trace.begin()
}

// addReports records the reports and the error of one package. A finding that names no file is attributed to home.
func (o *outcome) addReports(reports []pipeline.Report, failure error, home string) {
	o.traceErr = cmp.Or(o.traceErr, o.display.trace.keep(reports))
	if o.resultsDir != "" {
		o.reports = append(o.reports, reports...)
	}
	if o.sarif != "" {
		o.findings = append(o.findings, findingsOf(reports, failure, home)...)
	}
}

// failToRead ends a run whose input could not be read. No function has run, so it writes no results file.
func (o *outcome) failToRead(ctx context.Context, failure error, home string) error {
	o.addReports(nil, failure, home)
	return pipeline.JoinFailures(failure, o.writeSARIF(ctx))
}

// finish writes the report files. It returns the run's failure, or else the exit status for a diff that is not empty.
// The lead is printed before the line that names the results file.
func (o *outcome) finish(ctx context.Context, failure error, lead string) error {
	if failure == nil && o.diff && o.changedFiles == 0 && !o.display.quiet {
		fmt.Fprintln(o.env.ErrOut, "Nothing would change.")
	}
	err := pipeline.JoinFailures(failure, o.traceErr, o.writeResults(ctx, failure != nil, lead), o.writeSARIF(ctx))
	switch {
	case err != nil || o.changedFiles == 0:
		return err
	case o.detailedExitCode:
		return cli.ExitStatus(2)
	case o.exitCode:
		return cli.ExitStatus(1)
	}
	return nil
}

func (o *outcome) writeResults(ctx context.Context, failed bool, lead string) error {
	if o.resultsDir == "" {
		return nil
	}
	name, err := pipeline.WriteResults(ctx, o.resultsDir, o.reports, failed)
	if err == nil && !o.display.quiet {
		fmt.Fprintf(o.env.ErrOut, "%sFor complete results, see %s\n", lead, name)
	}
	return err
}

func (o *outcome) writeSARIF(ctx context.Context) error {
	if o.sarif == "" {
		return nil
	}
	text, err := sarif.Encode(version.Version, fromRepositoryRoot(o.findings))
	if err != nil {
		return err
	}
	// Write the findings even if the run was interrupted.
	return cli.FlagError("sarif", atomicwrite.WriteFile(context.WithoutCancel(ctx), o.sarif, text))
}
