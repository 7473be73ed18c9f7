package pods

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/wrapperpb"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/expansion"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/workload"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// An inspection is what inspect prints, also as JSON.
type inspection struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        struct {
		Name      string `json:"name"`
		Namespace string `json:"namespace"`
	} `json:"metadata"`
	Image string `json:"image"`
	// WrittenImage is set if a rewrite rule has changed the name.
	WrittenImage string     `json:"writtenImage,omitempty"`
	Digest       string     `json:"digest,omitempty"`
	Argv         []string   `json:"argv,omitempty"`
	Contract     []verdict  `json:"contract"`
	Isolation    *isolation `json:"isolation,omitempty"`
	// Template and TemplateVersion are what the pod's creator recorded.
	Template        string           `json:"template,omitempty"`
	TemplateVersion string           `json:"templateVersion,omitempty"`
	Layers          []podspec.Origin `json:"layers,omitempty"`
	Services        []string         `json:"services,omitempty"`
	ServicesErr     error            `json:"-"`
	State           string           `json:"state"`
	Health          string           `json:"health"`
	Cause           string           `json:"cause,omitempty"`
	Remedy          string           `json:"remedy,omitempty"`
}

type inspectOptions struct {
	scopeFlags
	print   cli.PrintFlags
	target  string
	printer printers.ResourcePrinter
}

func newInspect(env *cli.Env) *cobra.Command {
	o := new(inspectOptions)
	cmd := &cobra.Command{
		Use:        "inspect POD|KIND/NAME|IMAGE",
		SuggestFor: []string{"describe"},
		Short:      "Show what an evaluator pod runs, and why it does not work",
		Example: `  kubectl fnrunner inspect set-namespace
  kubectl fnrunner inspect deployment/lab
  kubectl fnrunner inspect my-pod -o jsonpath='{.digest}'`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: env.CompletePods,
		RunE:              env.RunE(o),
	}
	o.addScope(cmd)
	o.print.Add(cmd, "")
	return cmd
}

func (o *inspectOptions) Complete(_ *cobra.Command, args []string) (err error) {
	o.target = args[0]
	o.printer, err = o.print.Printer()
	return err
}

func (o *inspectOptions) Run(ctx context.Context, env *cli.Env) error {
	c, err := o.connect(env)
	if err != nil {
		return err
	}
	found, err := c.find(ctx, o.target)
	if err != nil {
		return err
	}
	var reports []*inspection
	if found.Refusal != nil {
		reports = append(reports, inspectRefusal(found.Refusal))
	}
	for _, pod := range found.Pods {
		reports = append(reports, c.inspect(ctx, pod))
	}
	if o.printer != nil {
		return cli.PrintObjects(o.printer, env.Out, reports, false)
	}
	for i, report := range reports {
		if i > 0 {
			fmt.Fprintln(env.Out)
		}
		report.print(plainWriter{Writer: env.Out})
	}
	return nil
}

// newInspection fills in what follows from a pod's spec alone.
func newInspection(name, namespace string, pod *corev1.Pod) *inspection {
	r := &inspection{Image: podspec.Image(pod), Contract: verdicts(pod, templating.Check(pod))}
	r.TypeMeta = metav1.TypeMeta{APIVersion: "fnrunner.dev/v1", Kind: "Inspection"}
	r.Metadata.Name = name
	r.Metadata.Namespace = namespace
	return r
}

func inspectRefusal(refusal *workload.Refusal) *inspection {
	r := newInspection(refusal.String(), refusal.Namespace, &refusal.Template)
	r.State = refused
	r.Health = "its new pods are not admitted"
	r.Cause = refusal.Reason
	r.Remedy = "correct its pod template; if the cause lay elsewhere, its controller tries again by itself"
	return r
}

func (c scope) inspect(ctx context.Context, pod *corev1.Pod) *inspection {
	state := podstate.Investigate(ctx, c.Client, pod)
	status, probeErr := c.Inventory().Probe(ctx, pod)
	r := newInspection(pod.Name, pod.Namespace, pod)
	r.Digest = cmp.Or(podspec.Digest(pod), pulledDigest(pod))
	r.Isolation = isolationOf(pod)
	r.Template = pod.Annotations[podspec.TemplateAnnotation]
	r.TemplateVersion = cmp.Or(pod.Annotations[podspec.TemplateVersionAnnotation], pod.Annotations[porchTemplateVersion])
	r.Layers = podspec.Origins(pod)
	r.Services, r.ServicesErr = c.Inventory().Services(ctx, pod)
	r.State = stateOf(pod, state, status)
	r.Health = healthOf(status, probeErr)
	r.Cause = state.Cause
	r.Remedy = cmp.Or(state.Remedy, cli.Remedies[state.Reason])
	_, argv := templating.Argv(pod)
	for _, word := range argv {
		r.Argv = append(r.Argv, expansion.Unescape(word))
	}
	r.Argv = script.ShownArgv(r.Argv)
	describe := fmt.Sprintf("`kubectl describe pod %s -n %s`", pod.Name, pod.Namespace)
	switch {
	case admission.MissedWebhook(pod):
		r.Cause = admission.MissedWebhookCause
		r.Remedy = admission.MissedWebhookRemedy
	case r.State == nonconforming:
		r.Cause = "the pod does not meet the contract"
		r.Remedy = "recreate it with the label " + templating.EvaluatorLabel + "=true, where the webhook is installed"
	case r.State == notReady:
		// An event about a failed probe may have arrived, or not yet. It adds to the cause, and changes nothing else.
		r.Cause = strings.TrimSuffix("its wrapper answers, but Kubernetes says that the pod is not ready: "+r.Cause, ": ")
		r.Remedy = cmp.Or(r.Remedy, "if that lasts, see its readiness probes in "+describe)
	case r.Cause != "" && r.Remedy == "":
		r.Remedy = "see its events in " + describe
	}
	if written := podspec.WrittenImage(pod); !strings.Contains(r.Image, written) {
		r.WrittenImage = written
	}
	return r
}

// porchTemplateVersion is the annotation in which Porch's own runner records its template's version.
const porchTemplateVersion = "fn.kpt.dev/template-version"

func pulledDigest(pod *corev1.Pod) string {
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == templating.FunctionContainer {
			_, digest, _ := strings.Cut(status.ImageID, "@")
			return digest
		}
	}
	return ""
}

func healthOf(status *wrapperpb.StatusResponse, probeErr error) string {
	switch {
	case probeErr != nil:
		return "no answer: " + cli.Explain(probeErr).Error()
	case status == nil:
		return "serving Porch's protocol only"
	default:
		return fmt.Sprintf("serving; wrapper %s; calls served: %d; retires in: %s",
			status.GetVersion(), status.GetCallsServed(), retiresIn(status))
	}
}

func (r *inspection) print(out io.Writer) {
	field := func(name, value string) {
		fmt.Fprintf(out, "%-11s%s\n", name+":", cmp.Or(value, none))
	}
	field("Name", r.Metadata.Name)
	field("Namespace", r.Metadata.Namespace)
	field("Image", r.Image)
	if r.WrittenImage != "" {
		field("Written", r.WrittenImage)
	}
	field("Digest", r.Digest)
	field("Argv", strings.TrimPrefix(fmt.Sprintf("%q", r.Argv), "[]"))
	if r.TemplateVersion == "" {
		field("Template", "")
	} else {
		field("Template", strings.TrimSpace(r.Template+" version "+r.TemplateVersion+" (as its creator recorded)"))
	}
	if r.ServicesErr != nil {
		field("Service", unknown+": "+cli.Explain(r.ServicesErr).Error())
	} else {
		field("Service", strings.Join(r.Services, ", "))
	}
	field("State", r.State)
	field("Health", r.Health)
	if r.Cause != "" {
		field("Cause", r.Cause)
		field("Remedy", r.Remedy)
	}
	r.Isolation.print(out, "")
	if len(r.Layers) > 0 {
		fmt.Fprintln(out, "Layers (the fields that each has set):")
	}
	for _, layer := range r.Layers {
		fmt.Fprintf(out, "  %s\n    %s\n", layer.Source, strings.Join(layer.Fields, "\n    "))
	}
	fmt.Fprintln(out, "Contract:")
	printVerdicts(out, r.Contract, r.State == refused)
}
