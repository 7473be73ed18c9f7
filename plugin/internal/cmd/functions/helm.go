package functions

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/keepconn"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/helm"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/shim"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/steps"
)

// helmShimRemedies replace the remedies that name a flag which the shim lacks.
var helmShimRemedies = cli.Remedies.With(problem.Remedies{
	problem.ExecNotAllowed:    "no pipeline may do that under the helm shim, so use an image",
	problem.NonKRMFile:        "FNRUNNER_SKIP_NON_KRM=true skips all such files",
	problem.FailingResult:     "FNRUNNER_FAIL_ON sets the severity that fails a step",
	problem.PackageEmptied:    "if that is meant, pipe the output of Helm to `kubectl fnrunner post-render --allow-empty` instead",
	problem.InvalidOutput:     "to keep the whole output, pipe that of Helm to `kubectl fnrunner post-render --trace DIR` instead",
	problem.NetworkNotBlocked: "run it on a node that allows seccomp filters",
})

// RunHelmShim runs the program as helm. It passes the output of `helm template` through the pipelines that apply,
// refuses commands that would bypass them, and hands every other command to the real Helm.
func RunHelmShim(ctx context.Context, env *cli.Env, args []string) error {
	program, err := shim.NextHelm(args)
	if err != nil {
		return err
	}
	realHelm := shim.Command{Argv: append([]string{program}, args...), IOStreams: env.Inherited}
	command, rendersChart := helm.Parse(args)
	if !rendersChart || (command.Bypass() == "" && shim.IsFiltered(command.Chart())) {
		return realHelm.BecomeHelm(ctx)
	}
	o, err := newHelmShim(env)
	if err != nil {
		return err
	}
	loader := helm.Loader{Helm: program}
	defer loader.Close()
	chart, chartErr := loader.Load(ctx, command)
	if chartErr == nil && o.pipeline == "" && !chart.HasPipelines() && !chart.AwaitsDependencies {
		loader.Close()
		return realHelm.BecomeHelm(ctx)
	}
	if command.Bypass() != "" {
		return cmp.Or(chartErr, o.bypassError(command, chart))
	}

	// Report Helm's own error before chartErr. Argo CD builds a chart's dependencies when that error says they are missing.
	var printed bytes.Buffer
	realHelm.Out = &printed
	realHelm.Settings = shim.Filtering(command.Chart())
	if err := realHelm.Wait(ctx); err != nil {
		// With --debug, this is the text that Helm could not parse. No pipeline has seen it, so it must not go to stdout.
		_, _ = printed.WriteTo(realHelm.ErrOut)
		return err
	}
	if command.UpdatesDependencies() {
		chart, chartErr = loader.Load(ctx, command)
	}
	if chartErr != nil {
		return chartErr
	}
	notes, manifests := splitNotes(printed.Bytes())
	_, _ = realHelm.ErrOut.Write(notes)
	followHelm(env, command.Cluster())
	manifests, err = o.runPipelines(ctx, chart, manifests)
	if err != nil {
		return err
	}
	// Begin with a document marker, as Helm does, so that the outputs of two commands can be concatenated.
	_, err = fmt.Fprintf(env.Out, "---\n%s", bytes.TrimPrefix(manifests, []byte("---\n")))
	return err
}

// A helmShim runs the pipelines of a chart, and that of --helm-pipeline.
type helmShim struct{ manifestFilter }

func newHelmShim(env *cli.Env) (*helmShim, error) {
	o := &helmShim{manifestFilter: manifestFilter{env: env, remedies: helmShimRemedies}}
	o.display.quiet = true
	o.functions.SpellLatest = true
	env.Console.Quiet = true
	cmd := new(cobra.Command)
	addHelmPipeline(cmd, &o.pipeline)
	o.guards.add(cmd)
	o.in.add(cmd)
	isInstalled, err := readShimSettings(cmd, env, &o.functions)
	// A copy or a hard link cannot find the directory that it came from, and so would skip the pipeline saved there.
	if err == nil && !isInstalled && o.pipeline == "" && os.Getenv(keepconn.SharedVariable) == "" {
		err = errors.New("this helm is fnrunner's shim, but has no settings beside it; " +
			"use a symbolic link to the installed one, or run `kubectl fnrunner shim --install DIR --helm`")
	}
	return o, err
}

func (o *helmShim) bypassError(command helm.Command, chart *helm.Chart) error {
	if o.pipeline == "" && !chart.HasPipelines() {
		return fmt.Errorf("`%s` would download dependencies, and skip any pipelines that they have; "+
			"run `helm dependency update` first", command.Bypass())
	}
	return fmt.Errorf("`%s` would skip the pipeline %s; apply what `helm template` prints, "+
		"or run Helm outside the shim with `kubectl fnrunner post-render`", command.Bypass(), cmp.Or(o.pipeline, "of the chart"))
}

// runPipelines runs the pipelines of the chart, and then the one from --helm-pipeline. That one gets only the text that
// the others have printed, so a chart cannot hide a manifest from it.
func (o *helmShim) runPipelines(ctx context.Context, chart *helm.Chart, text []byte) ([]byte, error) {
	if err := cmp.Or(o.functions.Complete(), o.functions.Validate()); err != nil {
		return nil, err
	}
	o.chartDir = chart.Dir
	o.functions.DigestDir = shim.DigestDir(os.Getppid(), false)
	if chart.HasPipelines() && o.pipeline != "" && o.functions.DigestDir == "" {
		// The chart's pipelines have a Runtime of their own, and both Runtimes must use one version of an image.
		dir, err := os.MkdirTemp("", "fnrunner-digests-")
		if err != nil {
			return nil, fmt.Errorf("two pipelines need a temporary directory; set TMPDIR to one that can be written: %w", err)
		}
		defer os.RemoveAll(dir)
		o.functions.DigestDir = dir
	}
	if chart.HasPipelines() {
		if o.functions.Calls.UsesRunner() {
			return nil, errors.New("the chart has a pipeline, which a runner cannot keep from the network; leave out --runner")
		}
		confined := o.functions
		confined.Confine()
		confined.CheckPods(helm.CheckPod)
		var err error
		text, err = o.filter(&confined, text, func(runtime *steps.Runtime, manifests []*krm.Resource) ([]*krm.Resource, error) {
			return o.runChart(ctx, runtime, chart, 0, manifests)
		})
		if err != nil {
			return nil, err
		}
	}
	if o.pipeline == "" {
		return text, nil
	}
	return o.filter(&o.functions, text, func(runtime *steps.Runtime, manifests []*krm.Resource) ([]*krm.Resource, error) {
		return o.runPipeline(ctx, runtime, o.pipeline, manifests)
	})
}

// runChart runs each dependency's pipelines over that dependency's manifests, and then the chart's own pipeline over all.
// The depth is 0 for the chart that Helm was given. A dependency that rendered nothing is skipped, since it may be disabled.
func (o *helmShim) runChart(
	ctx context.Context, runtime *steps.Runtime, chart *helm.Chart, depth int, manifests []*krm.Resource,
) ([]*krm.Resource, error) {
	groups, err := groupByDependency(chart, depth, manifests)
	if err != nil {
		return nil, err
	}
	all := groups[""]
	delete(groups, "")
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		rendered, err := o.runChart(ctx, runtime, chart.Dependencies[name], depth+1, groups[name])
		if err != nil {
			return nil, err
		}
		all = append(all, rendered...)
	}
	if chart.Pipeline == "" {
		return all, nil
	}
	return o.runPipeline(ctx, runtime, chart.Pipeline, all)
}

// groupByDependency returns the manifests of each dependency that has pipelines, by its name, and the others under "".
// It fails for a manifest that could belong to such a dependency, but does not say so.
func groupByDependency(chart *helm.Chart, depth int, manifests []*krm.Resource) (map[string][]*krm.Resource, error) {
	if !slices.ContainsFunc(slices.Collect(maps.Values(chart.Dependencies)), (*helm.Chart).HasPipelines) {
		return map[string][]*krm.Resource{"": manifests}, nil
	}
	groups := map[string][]*krm.Resource{}
	for _, manifest := range manifests {
		// The path is charts/DEPENDENCY/charts/DEPENDENCY/…/templates/FILE.
		elements := strings.Split(manifest.ChartTemplate(chart.TopName), "/")
		inChart := elements[min(2*depth, len(elements)):]
		name := ""
		if len(inChart) > 1 && inChart[0] == "charts" {
			name = inChart[1]
		}
		if len(inChart) < 2 || (name != "" && chart.Dependencies[name] == nil) {
			return nil, fmt.Errorf("a dependency of the chart has a pipeline, and Helm's output does not show whether %s/%s "+
				"belongs to it; leave out any --post-renderer", manifest.Text("kind"), manifest.Text("metadata", "name"))
		}
		if name != "" && !chart.Dependencies[name].HasPipelines() {
			name = ""
		}
		groups[name] = append(groups[name], manifest)
	}
	return groups, nil
}

// splitNotes separates the manifests from the messages that Helm prints before them, when it pulls a chart or its
// dependencies.
func splitNotes(printed []byte) (notes, manifests []byte) {
	first := bytes.Index(printed, []byte("---\n# Source: "))
	if first < 0 {
		first = len(printed)
	}
	if bytes.Contains(printed[:first], []byte("apiVersion")) {
		return nil, printed
	}
	return printed[:first], printed[first:]
}
