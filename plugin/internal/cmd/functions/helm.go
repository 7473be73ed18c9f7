package functions

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/helm"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/shim"
)

// RunHelmShim runs the program as helm. It passes the output of `helm template` through the pipelines that apply,
// refuses commands that would bypass them, and hands every other command to the real Helm.
func RunHelmShim(ctx context.Context, env *cli.Env, args []string) error {
	program, err := shim.NextHelm()
	if err != nil {
		return err
	}
	streams := env.Inherited
	argv := append([]string{program}, args...)
	realHelm := shim.Command{Argv: argv, Stdin: streams.In, Stdout: streams.Out, Stderr: streams.ErrOut}
	command, rendersChart := helm.Parse(args)
	if !rendersChart {
		return exitStatus(realHelm.BecomeHelm(ctx))
	}
	o := new(postRenderOptions)
	if err := o.readShimSettings(ctx, env); err != nil {
		return err
	}
	var chart helm.Chart
	defer chart.Close()
	chartErr := chart.Find(ctx, command, program)
	if chartErr == nil && chart.Pipeline == "" && o.pipeline == "" {
		chart.Close()
		return exitStatus(realHelm.BecomeHelm(ctx))
	}
	if form := command.Bypass(); form != "" {
		return cmp.Or(chartErr, fmt.Errorf("`%s` would skip the pipeline %s; apply what `helm template` prints, "+
			"or run the real Helm with `kubectl fnrunner post-render`", form, cmp.Or(o.pipeline, "of the chart")))
	}
	// Report Helm's own error before chartErr. Argo CD builds a chart's dependencies when that error says they are missing.
	var printed bytes.Buffer
	realHelm.Stdout = &printed
	if err := cmp.Or(exitStatus(realHelm.Wait(ctx)), chartErr); err != nil {
		return err
	}
	notes, manifests := splitNotes(printed.Bytes())
	_, _ = streams.ErrOut.Write(notes)
	followHelm(env, command.Cluster())
	if manifests, err = o.runPipelines(ctx, env, chart.Pipeline, manifests); err != nil {
		return err
	}
	// Begin with a document marker, as Helm does, so that the outputs of two commands can be concatenated.
	_, err = fmt.Fprintf(env.Out, "---\n%s", bytes.TrimPrefix(manifests, []byte("---\n")))
	return err
}

func (o *postRenderOptions) readShimSettings(ctx context.Context, env *cli.Env) error {
	cmd := newShimCommand(ctx, env, &o.functions)
	addHelmPipeline(cmd, &o.pipeline)
	o.guards.add(cmd)
	o.in.add(cmd)
	o.display.quiet = true
	env.Console.Quiet = true
	return readShimSettings(cmd)
}

// runPipelines runs the chart's pipeline, and then the one from --helm-pipeline. The second gets only the text that
// the first printed, so a chart cannot hide a manifest from it.
func (o *postRenderOptions) runPipelines(
	ctx context.Context, env *cli.Env, chartPipeline string, text []byte,
) ([]byte, error) {
	if err := cmp.Or(o.Complete(nil, nil), o.functions.Validate()); err != nil {
		return nil, err
	}
	o.functions.DigestDir = shim.DigestDir(os.Getppid(), false)
	if chartPipeline != "" && o.pipeline != "" && o.functions.DigestDir == "" {
		// Each pipeline has a Runtime of its own, and both must use one version of an image.
		dir, err := os.MkdirTemp("", "fnrunner-digests-")
		if err != nil {
			return nil, fmt.Errorf("two pipelines need a temporary directory; set TMPDIR to one that can be written: %w", err)
		}
		defer os.RemoveAll(dir)
		o.functions.DigestDir = dir
	}
	if chartPipeline != "" {
		if o.functions.Calls.UsesRunner() {
			return nil, errors.New("the chart has a pipeline, which a runner cannot keep from the network; leave out --runner")
		}
		confined := *o
		confined.pipeline = chartPipeline
		confined.functions.Confine()
		var err error
		if text, err = confined.filter(ctx, env, bytes.NewReader(text)); err != nil {
			return nil, err
		}
	}
	if o.pipeline == "" {
		return text, nil
	}
	return o.filter(ctx, env, bytes.NewReader(text))
}

// splitNotes separates the manifests from the messages that Helm prints before them, when it pulls a chart or its
// dependencies.
func splitNotes(printed []byte) (notes, manifests []byte) {
	first := bytes.Index(printed, []byte("---\n# Source: "))
	if first < 0 || bytes.Contains(printed[:first], []byte("apiVersion")) {
		return nil, printed
	}
	return printed[:first], printed[first:]
}

// followHelm makes the functions run in Helm's cluster, unless the user has named a cluster for fnrunner. A nil cluster
// means that Helm's is unknown. If the choice is ambiguous, connecting will fail, because manifests may hold Secrets.
func followHelm(env *cli.Env, cluster *helm.Cluster) {
	const remedy = "name the one that runs the functions with --context or FNRUNNER_CONTEXT"
	flags := env.Flags
	if cmp.Or(*flags.Context, *flags.ClusterName, *flags.APIServer, *flags.KubeConfig) != "" {
		return
	}
	switch {
	case cluster == nil:
		config, err := clientcmd.NewDefaultClientConfigLoadingRules().Load()
		if err == nil && len(config.Contexts) > 1 {
			env.Refusal = errors.New("cannot learn which of the kubeconfig's contexts Helm uses; " + remedy)
		}
	case cluster.APIServer != "":
		env.Refusal = fmt.Errorf("the cluster that Helm was told to use, %s, is no context of the kubeconfig; %s",
			cluster.APIServer, remedy)
	default:
		*flags.KubeConfig = cluster.Kubeconfig
		*flags.Context = cluster.Context
	}
}
