package pods

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/templates"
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
No cluster or registry is contacted. So the patch of --show-patch has placeholders for the digest, the argv and
the wrapper's image. It lacks the cluster's pod template, the settings for a restricted namespace, and the node affinity.`,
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
		subjects, err := readSubjects(ctx, env, name)
		if err != nil {
			return err
		}
		for _, subject := range subjects {
			env.Console.Warn(subject.Warnings...)
			all = append(all, subject.check(ctx))
		}
	}
	return o.report(env, all)
}

func (s checkSubject) check(ctx context.Context) checkResult {
	result := checkResult{Source: s.Source, Object: s.Name, Patch: []templating.Operation{}}
	if s.Err != nil {
		result.Error = s.Err.Error()
		return result
	}
	findings := templating.Check(s.Pod)
	for i := range findings {
		findings[i].Field = s.locate(findings[i].Field)
	}
	result.Contract = verdicts(s.Pod, findings)
	if len(findings.Violations()) > 0 {
		return result
	}
	admitted, err := admitOffline(ctx, s.Pod)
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
			c.print(plainWriter{Writer: env.Out}, o.showPatch)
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

func (c checkResult) print(out io.Writer, withPatch bool) {
	fmt.Fprintf(out, "%s: %s\n", c.Source, c.Object)
	if c.Error != "" {
		fmt.Fprintf(out, "  %s\n", c.Error)
	}
	printVerdicts(out, c.Contract, true)
	c.Isolation.print(out, "  ")
	if !withPatch || len(c.Patch) == 0 {
		return
	}
	fmt.Fprintln(out, "  The webhook's patch:")
	for _, op := range c.Patch {
		fmt.Fprintf(out, "    %s %s %s\n", op.Op, op.Path, op.Value)
	}
}

// A checkSubject is an object in a file that would lead to an evaluator pod.
type checkSubject struct {
	// Source names the file, and Name the object.
	Source, Name string
	// Pod is the one that would be sent to the API server, unless Err says why there is none.
	Pod      *corev1.Pod
	Err      error
	Warnings []string

	// node is the pod in the file, at path. It is nil for a template.
	node *yaml.Node
	path string
	// misplacedLabel is the evaluator label of a workload whose pod template lacks it.
	misplacedLabel *yaml.Node
}

// podPaths says where each kind of object has its pod.
var podPaths = map[string]string{
	"Pod": "", "CronJob": "spec.jobTemplate.spec.template.",
	"Deployment": "spec.template.", "StatefulSet": "spec.template.", "DaemonSet": "spec.template.",
	"ReplicaSet": "spec.template.", "ReplicationController": "spec.template.", "Job": "spec.template.",
}

// readSubjects returns a file's pods, workloads and templates. If some pods or workloads are
// labelled as evaluators, it leaves out the others as unrelated.
func readSubjects(ctx context.Context, env *cli.Env, source string) ([]checkSubject, error) {
	text, err := cli.ReadSmallFile(source)
	if source == "-" {
		source = "standard input"
		text, err = env.ReadInput(ctx)
	}
	if err != nil {
		return nil, err
	}
	objects, err := krm.ParseObjects(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	var subjects []checkSubject
	for _, object := range objects {
		if subject, ok := readSubject(source, yamlnode.Expand(object)); ok {
			subjects = append(subjects, subject)
		}
	}
	if len(subjects) == 0 {
		return nil, fmt.Errorf("%s: it holds no pod, workload or pod template", source)
	}
	labelled := func(s checkSubject) bool { return s.node != nil && s.Pod != nil && podspec.IsEvaluator(s.Pod) }
	unlabelled := func(s checkSubject) bool {
		return s.node != nil && s.Pod != nil && !podspec.IsEvaluator(s.Pod) && s.misplacedLabel == nil
	}
	if slices.ContainsFunc(subjects, labelled) {
		return slices.DeleteFunc(subjects, unlabelled), nil
	}
	for i, s := range subjects {
		if unlabelled(s) {
			subjects[i].Warnings = append(s.Warnings,
				fmt.Sprintf("%s: %s: the webhook sees only pods with the label %s=true", source, s.Name, templating.EvaluatorLabel))
		}
	}
	return subjects, nil
}

func readSubject(source string, object *yaml.Node) (s checkSubject, ok bool) {
	kind := yamlnode.Text(object, "kind")
	name := yamlnode.Text(object, "metadata", "name") + yamlnode.Text(object, "metadata", "generateName")
	s.Source = source
	s.Name = strings.TrimSpace(kind + " " + name)
	path, hasPod := podPaths[kind]
	switch {
	case templates.IsTemplateConfigMap(object) || kind == "PodTemplate" || (kind == "Pod" && name == ""):
		s.Err = s.buildTemplate(object)
	case hasPod:
		s.node = yamlnode.Get(object, strings.FieldsFunc(path, func(c rune) bool { return c == '.' })...)
		s.path = path
		if s.node == nil {
			s.Err = fmt.Errorf("%s: line %d: there is no %s", source, object.Line, strings.TrimSuffix(path, "."))
		} else {
			s.Pod, s.Warnings, s.Err = templating.DecodePod(source, s.node)
			s.checkLabel(object)
		}
	default:
		return s, false
	}
	return s, true
}

// checkLabel warns of a label that is on a workload and not on its pods.
func (s *checkSubject) checkLabel(object *yaml.Node) {
	label := yamlnode.Get(object, "metadata", "labels", templating.EvaluatorLabel)
	if label == nil || label.Value != "true" || s.Pod == nil || podspec.IsLabelled(s.Pod) {
		return
	}
	s.misplacedLabel = label
	s.Warnings = append(s.Warnings, fmt.Sprintf(
		"%s: line %d: %s has the label %s, but its pods do not, so the webhook will not see them; add it to %smetadata.labels",
		s.Source, label.Line, s.Name, templating.EvaluatorLabel, s.path))
}

// buildTemplate tries a template with each of its overlays, and takes the pod for an image that no overlay selects.
func (s *checkSubject) buildTemplate(object *yaml.Node) error {
	template, err := templates.FromNode(s.Source, object)
	s.Warnings = template.Warnings
	if err != nil {
		return err
	}
	specs, warnings, err := templates.Examples(template)
	s.Warnings = append(s.Warnings, warnings...)
	if err != nil {
		return err
	}
	// A pod has a Service only if its caller asks for one, so the pod that is reported on has none.
	spec, _, err := podspec.Build(specs[0].Image, template, podspec.Settings{})
	if err != nil {
		return err
	}
	s.Pod = spec.Pod(podspec.PodOptions{})
	return nil
}

// locate turns the path of a field in the pod into its path in the object, with its line.
func (s checkSubject) locate(field string) string {
	if s.node == nil {
		return field
	}
	node := yamlnode.Nearest(s.node, yamlnode.ParsePath(field))
	return fmt.Sprintf("%s%s (line %d)", s.path, field, node.Line)
}
