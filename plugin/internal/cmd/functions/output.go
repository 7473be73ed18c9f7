package functions

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/atomicwrite"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

const (
	toStdout = "stdout"
	toUnwrap = "unwrap"

	// These are the values of --diff-paths.
	fromPackage = "package"
	fromCwd     = "cwd"
)

// mistakenOutputs are values of -o that other programs take for a format.
var mistakenOutputs = []string{"yaml", "json", "-"}

// outputFlags say where eval and render write their results.
type outputFlags struct {
	output     string
	overwrite  bool
	hasPolicy  bool
	dropLocal  bool
	resultsDir string
	sarif      string
	display    displayFlags

	diff             bool
	diffPaths        string
	watch            bool
	exitCode         bool
	detailedExitCode bool
}

func (f *outputFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&f.output, "output", "o", "",
		"Do not change the source; write to `WHERE`: stdout (a ResourceList), unwrap (plain YAML) or a new directory")
	flags.BoolVar(&f.dropLocal, "drop-local-config", false,
		"With -o, leave out what is not for a cluster: Kptfiles, kustomizations and local config")
	flags.StringVar(&f.resultsDir, "results-dir", "", "Write the functions' results to `DIR`/results.yaml")
	f.addDriftFlags(cmd)
	flags.StringVar(&f.diffPaths, "diff-paths", "",
		"Where the diff's paths start (`BASE`): package, or cwd for git apply (default: package for one, cwd for several)")
	f.display.add(cmd)
	cli.CompleteWords(cmd, "diff-paths", fromPackage, fromCwd)
	flags.BoolVar(&f.watch, "watch", false, "Print the diff again whenever the package or the script changes")
	// kpt accepts this flag, so scripts may pass it. It has no effect here.
	flags.Bool("truncate-output", false, "")
	_ = flags.MarkHidden("truncate-output")
}

// addDriftFlags adds the flags that sink has too.
func (f *outputFlags) addDriftFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.overwrite, "overwrite", false,
		"Let the output directory exist, and make it hold exactly these manifests; other files stay")
	flags.BoolVar(&f.diff, "diff", false, "Print what would change, and write nothing")
	flags.BoolVar(&f.exitCode, "exit-code", false, "With --diff, exit with 1 if something would change")
	flags.BoolVar(&f.detailedExitCode, "detailed-exit-code", false,
		"With --diff, exit with 0 if nothing would change, 1 for an error, and 2 if something would change")
	flags.StringVar(&f.sarif, "sarif", "", "Write the findings, and with --diff the drift, to `FILE` as SARIF 2.1.0")
	cmd.MarkFlagsMutuallyExclusive("exit-code", "detailed-exit-code")
}

func (f *outputFlags) complete() { f.diff = f.diff || f.watch }

// toDir reports whether -o names a directory.
func (f *outputFlags) toDir() bool {
	return !slices.Contains([]string{"", toStdout, toUnwrap}, f.output)
}

// validate checks the flags, and that their outputs can be written, before any function runs.
// The sources are the files and directories that the command reads, which --overwrite must not touch.
func (f *outputFlags) validate(sources ...string) error {
	var errs cli.Refusals
	errs.If(f.diff && f.output != "" && !f.overwrite,
		"--diff and --watch write nothing, so they cannot be used with -o; to compare with a directory, use -o DIR --overwrite")
	errs.If(f.overwrite && !f.toDir(), "--overwrite needs -o DIR")
	errs.If(f.exitCode && (!f.diff || f.watch), "--exit-code needs --diff, and cannot be used with --watch")
	errs.If(f.detailedExitCode && (!f.diff || f.watch), "--detailed-exit-code needs --diff, and cannot be used with --watch")
	errs.If(!slices.Contains([]string{"", fromPackage, fromCwd}, f.diffPaths), "--diff-paths: %q must be package or cwd",
		f.diffPaths)
	errs.If(f.dropLocal && f.output == "", "--drop-local-config needs -o, since nothing is dropped from the source")
	errs = append(errs, checkSARIFFlag(f.sarif))
	outputs := f.reportFiles()
	switch {
	case !f.toDir():
	case slices.Contains(mistakenOutputs, f.output):
		errs = append(errs,
			fmt.Errorf("-o %s would name a directory; write -o unwrap or -o stdout, or ./%[1]s if you mean it", f.output))
	case f.overwrite:
		others := slices.Concat(sources, outputs, []string{f.display.trace.dir})
		errs = append(errs, krm.CheckOverwrite(f.output, slices.DeleteFunc(others, isEmpty)...))
	default:
		errs = append(errs, atomicwrite.CheckNewDir(f.output))
		outputs = append(outputs, f.output)
	}
	if f.resultsDir != "" {
		errs = append(errs, cli.FlagError("results-dir", atomicwrite.CheckFile(pipeline.ResultsFile(f.resultsDir))))
	}
	return errs.Err(f.display.trace.validate(outputs...))
}

func isEmpty(text string) bool { return text == "" }

func checkSARIFFlag(file string) error {
	if file == "" {
		return nil
	}
	return cli.FlagError("sarif", atomicwrite.CheckFile(file))
}

// reportFiles returns the files that --results-dir and --sarif name.
func (f *outputFlags) reportFiles() []string {
	var files []string
	if f.resultsDir != "" {
		files = append(files, pipeline.ResultsFile(f.resultsDir))
	}
	if f.sarif != "" {
		files = append(files, f.sarif)
	}
	return files
}

// inPlace reports whether the source is to be changed.
func (f *outputFlags) inPlace() bool { return f.output == "" && !f.diff }
