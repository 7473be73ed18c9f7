package pods

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// A checkResult is the verdict on one object of a file.
type checkResult struct {
	Source    string     `json:"source"`
	Object    string     `json:"object"`
	Contract  []verdict  `json:"contract,omitempty"`
	Isolation *isolation `json:"isolation,omitempty"`
	// Patch is the webhook's. For a workload or a template, it applies to the pod that would be created.
	Patch []templating.Operation `json:"patch"`
	// Error is set for an object that cannot be read or admitted, for a reason other than the contract.
	Error string `json:"error,omitempty"`
}

type checkOptions struct {
	files     []string
	output    cli.FormatFlag
	showPatch bool
}

func newCheck(env *cli.Env) *cobra.Command {
	o := new(checkOptions)
	cmd := &cobra.Command{
		Use:   "check -f FILE",
		Short: "Check pods, workloads and templates against the contract, with no cluster",
		Long: `Check each point of the contract. The exit status is 1 if a point is violated.
No cluster or registry is contacted. So a patch has placeholders for the digest, the argv and the wrapper's
image, and lacks the cluster's template, a restricted namespace's settings and the affinity for architectures.`,
		Example: `  kubectl fnrunner check -f deployment.yaml -f template.yaml
  kubectl kustomize overlays/prod | kubectl fnrunner check -f - -o json`,
		Args: cobra.NoArgs,
		RunE: env.RunE(o),
	}
	cmd.Flags().StringArrayVarP(&o.files, "filename", "f", nil, "The `FILE` to check, or - for stdin")
	cmd.Flags().BoolVar(&o.showPatch, "show-patch", false, "Also print the patch that the webhook would make")
	o.output.Add(cmd)
	_ = cmd.MarkFlagRequired("filename")
	return cmd
}

func (*checkOptions) Complete(*cobra.Command, []string) error { return nil }

func (o *checkOptions) Validate() error { return o.output.Validate() }

func (o *checkOptions) Run(ctx context.Context, env *cli.Env) error {
	var all []checkResult
	for _, name := range o.files {
		verdicts, err := checkFile(ctx, env, name)
		if err != nil {
			return err
		}
		all = append(all, verdicts...)
	}
	return o.report(env, all)
}

func checkFile(ctx context.Context, env *cli.Env, name string) ([]checkResult, error) {
	text, err := cli.ReadSmallFile(name)
	if name == "-" {
		name = "standard input"
		text, err = env.ReadInput(ctx)
	}
	if err != nil {
		return nil, err
	}
	objects, err := krm.ParseObjects(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	subjects, err := readSubjects(name, objects)
	if err != nil {
		return nil, err
	}
	var all []checkResult
	for _, subject := range subjects {
		env.Console.Warn(subject.Warnings...)
		all = append(all, check(ctx, name, subject))
	}
	return all, nil
}

func check(ctx context.Context, source string, subject checkSubject) checkResult {
	result := checkResult{Source: source, Object: subject.Name, Patch: []templating.Operation{}}
	if subject.Err != nil {
		result.Error = subject.Err.Error()
		return result
	}
	findings := templating.Check(subject.Pod)
	for i := range findings {
		findings[i].Field = subject.locate(findings[i].Field)
	}
	result.Contract = verdicts(findings, templating.Function(subject.Pod) != nil)
	if len(findings.Violations()) > 0 {
		return result
	}
	admitted, err := admitOffline(ctx, subject.Pod)
	if err != nil {
		result.Error = err.Error()
		return result
	}
	result.Patch = append(result.Patch, admitted.Patch...)
	result.Isolation = isolationOf(admitted.Pod)
	return result
}

// admitOffline admits a pod as the webhook would in a cluster with no template.
// Placeholders stand for the wrapper's image, and for what a registry would answer.
func admitOffline(ctx context.Context, pod *corev1.Pod) (admission.Result, error) {
	if !podspec.IsEvaluator(pod) { // Add the missing label, of which the user has been warned.
		pod = pod.DeepCopy()
		metav1.SetMetaDataLabel(&pod.ObjectMeta, templating.EvaluatorLabel, "true")
	}
	return admission.Admit(ctx, pod, admission.Inputs{
		Wrapper: admission.Wrapper{Image: "<wrapper image>"},
		LookUp: func(context.Context, *corev1.Pod) (image.Config, error) {
			return image.Config{Digest: "<digest>", Entrypoint: []string{"<ENTRYPOINT>"}, Cmd: []string{"<CMD>"}}, nil
		},
	})
}

func (c checkResult) isRefused() bool {
	return c.Error != "" || slices.ContainsFunc(c.Contract, func(v verdict) bool { return v.Verdict == "violated" })
}

// report prints the results, and fails if any object would be refused.
func (o *checkOptions) report(env *cli.Env, all []checkResult) error {
	refused := 0
	for _, c := range all {
		if c.isRefused() {
			refused++
		}
		if o.output == "" {
			c.print(env, o.showPatch)
		}
	}
	if o.output != "" {
		if err := cli.PrintAs(o.output, env.Out, all); err != nil {
			return err
		}
	}
	if refused > 0 {
		return fmt.Errorf("%d of %d objects would be refused", refused, len(all))
	}
	if o.output == "" {
		fmt.Fprintf(env.Out, "OK: %d object(s) would be admitted.\n", len(all))
	}
	return nil
}

func (c checkResult) print(env *cli.Env, withPatch bool) {
	fmt.Fprintf(env.Out, "%s: %s\n", c.Source, c.Object)
	if c.Error != "" {
		fmt.Fprintf(env.Out, "  %s\n", c.Error)
	}
	printVerdicts(env.Out, c.Contract, true)
	c.Isolation.print(env.Out, "  ")
	if !withPatch || len(c.Patch) == 0 {
		return
	}
	fmt.Fprintln(env.Out, "  The webhook's patch:")
	for _, op := range c.Patch {
		fmt.Fprintf(env.Out, "    %s %s %s\n", op.Op, op.Path, op.Value)
	}
}
