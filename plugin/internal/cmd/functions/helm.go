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

// StandInForHelm is the program when it is called as helm.
func StandInForHelm(ctx context.Context, env *cli.Env, args []string) error {
	program, err := shim.NextHelm()
	if err != nil {
		return err
	}
	streams := env.Inherited
	real := shim.Command{Argv: append([]string{program}, args...), Stdin: streams.In, Stdout: streams.Out, Stderr: streams.ErrOut}
	command, rendersChart := helm.Parse(args)
	if !rendersChart {
		return exitStatus(real.BecomeHelm(ctx))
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
		return exitStatus(real.BecomeHelm(ctx))
	}
	if form := command.Escape(); form != "" {
		return cmp.Or(chartErr, fmt.Errorf("`%s` would skip the pipeline %s; apply what `helm template` prints, "+
			"or run the real Helm with `kubectl fnrunner post-render`", form, cmp.Or(o.pipeline, "of the chart")))
	}
	// Helm's own error comes first: Argo CD builds the dependencies when it reads that they are missing.
	var printed bytes.Buffer
	real.Stdout = &printed
	if err := cmp.Or(exitStatus(real.Wait(ctx)), chartErr); err != nil {
		return err
	}
	notes, manifests := splitNotes(printed.Bytes())
	_, _ = streams.ErrOut.Write(notes)
	followHelm(env, command.Cluster())
	if manifests, err = o.renderInTurn(ctx, env, chart.Pipeline, manifests); err != nil {
		return err
	}
	// As with Helm, the outputs of two commands can be joined.
	_, err = fmt.Fprintf(env.Out, "---\n%s", bytes.TrimPrefix(manifests, []byte("---\n")))
	return err
}

func (o *postRenderOptions) readShimSettings(ctx context.Context, env *cli.Env) error {
	cmd := newStandInCommand(ctx, env, &o.functions)
	addHelmPipeline(cmd, &o.pipeline)
	o.guards.add(cmd)
	o.in.add(cmd)
	o.display.quiet = true
	env.Console.Quiet = true
	return readShimSettings(cmd)
}

// renderInTurn runs the chart's pipeline and then the operator's, which gets only the text that the first has printed.
func (o *postRenderOptions) renderInTurn(ctx context.Context, env *cli.Env, ofChart string, text []byte) ([]byte, error) {
	if err := cmp.Or(o.Complete(nil, nil), o.functions.Validate()); err != nil {
		return nil, err
	}
	o.functions.DigestDir = shim.DigestDir(os.Getppid(), false)
	if ofChart != "" && o.pipeline != "" && o.functions.DigestDir == "" {
		// Each pipeline has a Runtime of its own, and both must use one version of an image.
		dir, err := os.MkdirTemp("", "fnrunner-digests-")
		if err != nil {
			return nil, fmt.Errorf("two pipelines need a temporary directory; set TMPDIR to one that can be written: %w", err)
		}
		defer os.RemoveAll(dir)
		o.functions.DigestDir = dir
	}
	if ofChart != "" {
		if o.functions.Calls.UsesRunner() {
			return nil, errors.New("the chart has a pipeline, which a runner cannot keep from the network; leave out --runner")
		}
		confined := *o
		confined.pipeline = ofChart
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

// splitNotes cuts off what Helm prints before the manifests, while it pulls a chart or its dependencies.
func splitNotes(printed []byte) (notes, manifests []byte) {
	first := bytes.Index(printed, []byte("---\n# Source: "))
	if first < 0 || bytes.Contains(printed[:first], []byte("apiVersion")) {
		return nil, printed
	}
	return printed[:first], printed[first:]
}

// followHelm has the functions run in Helm's cluster, which is nil if it is not known, unless the user has named one.
// The manifests hold Secrets, so it does not guess.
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
