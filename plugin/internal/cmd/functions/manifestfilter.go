package functions

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/helm"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/shim"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/steps"
)

// A manifestFilter runs pipelines over a stream of manifests, for post-render and the helm shim.
type manifestFilter struct {
	env       *cli.Env
	functions steps.Flags
	in        inputFlags
	display   displayFlags
	guards    guardFlags
	allowExec bool
	// pipeline is the directory of --pipeline or --helm-pipeline.
	pipeline string
	// chartDir is the directory of the chart that the manifests come from, if that is known.
	chartDir string
	remedies problem.Remedies
	// reports has those of the steps that have run.
	reports []pipeline.Report
}

// A filterFunc runs pipelines over manifests.
type filterFunc func(*steps.Runtime, []*krm.Resource) ([]*krm.Resource, error)

// filter parses manifests, passes them to run with a new Runtime, and returns the text of the result.
func (f *manifestFilter) filter(flags *steps.Flags, text []byte, run filterFunc) ([]byte, error) {
	manifests, err := krm.ReadManifests(bytes.NewReader(text), f.in.options(f.env).Warn)
	if err != nil {
		return nil, fmt.Errorf("the manifests: %w", err)
	}
	runtime, err := flags.NewRuntime(f.env)
	if err != nil {
		return nil, err
	}
	defer runtime.Close()
	rendered, err := run(runtime, manifests)
	if err != nil {
		return nil, f.remedies.Add(err)
	}
	if len(rendered) == 0 { // Helm 4 refuses an empty output.
		return []byte("# No manifests.\n"), nil
	}
	return krm.Unwrap(krm.InHelmOrder(manifests, rendered))
}

// runPipeline runs the pipeline of the package in dir over the manifests, as a policy.
func (f *manifestFilter) runPipeline(
	ctx context.Context, runtime *steps.Runtime, dir string, manifests []*krm.Resource,
) ([]*krm.Resource, error) {
	tree, err := f.in.readPolicy(ctx, f.env, dir)
	if err != nil {
		return nil, err
	}
	renderer := runtime.Renderer(f.env.ErrOut)
	renderer.AllowExec = f.allowExec
	renderer.FailOn = f.guards.failOn
	renderer.AllowEmpty = f.guards.allowEmpty
	renderer.ChartDir = f.chartDir
	// Run every validator, so that a blocked release shows all of its violations at once.
	renderer.KeepGoing = true
	renderer.Display = f.display.display(f.env.Console)
	renderer.Display.Quiet = f.display.quiet || (shim.IsHelmPlugin() && !f.env.Console.IsVerbose())
	renderer.Display.Remedies = f.remedies
	result, err := renderer.RunPolicy(ctx, tree, manifests)
	err = pipeline.JoinFailures(err, f.display.trace.keep(result.Reports))
	f.reports = append(f.reports, result.Reports...)
	if err == nil && !f.guards.allowEmpty {
		err = pipeline.CheckNotEmptied("the chart", manifests, result.Resources)
	}
	return result.Resources, err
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
