package cluster

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/install"
	"github.com/kubectl-fnrunner/fnrunner/internal/plaintext"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/templates"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/inventory"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/steps"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/trial"
)

func newDoctor(env *cli.Env) *cobra.Command {
	o := new(doctor)
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that functions can run here, and say what to fix",
		Long: `Check your RBAC permissions, the pod template, the webhook and its certificate. Then call a trial
pod, and test whether such a pod can call the runner. The exit status is 1 if a check fails.`,
		Example: `  kubectl fnrunner doctor -n ci --as system:serviceaccount:ci:builder`,
		Args:    cobra.NoArgs,
		RunE:    env.RunE(o),
	}
	o.output.Add(cmd)
	o.functions.Pods.Add(cmd)
	return cmd
}

type doctor struct {
	functions steps.Flags
	output    cli.FormatFlag
	results   []checkResult
	env       *cli.Env
	runtime   *steps.Runtime
	cluster   *cli.Cluster
	target    install.Cluster
	failed    int
}

func (d *doctor) Complete(*cobra.Command, []string) error { return d.functions.Complete() }

func (d *doctor) Validate() error { return errors.Join(d.functions.Validate(), d.output.Validate()) }

func (d *doctor) Run(ctx context.Context, env *cli.Env) (err error) {
	if d.runtime, err = d.functions.NewRuntime(env); err != nil {
		return err
	}
	defer d.runtime.Close()
	if d.cluster, d.target, err = connectInstaller(env); err != nil {
		return err
	}
	d.env = env
	d.examine(ctx)
	if d.output != "" {
		if err := cli.PrintAs(d.output, env.Out, d.results); err != nil {
			return err
		}
	}
	if d.failed > 0 {
		return fmt.Errorf("%d check(s) failed", d.failed)
	}
	return nil
}

// A checkResult is one line of the report.
type checkResult struct {
	Check string `json:"check"`
	// Verdict is ok, skip, warn or fail.
	Verdict string `json:"verdict"`
	Detail  string `json:"detail"`
}

// A notice is the result of a check that neither passes nor fails the command.
type notice struct{ verdict, text string }

func (n notice) Error() string { return n.text }

// skipped says why a check could not be made.
func skipped(text string) error { return notice{verdict: "skip", text: text} }

// warning reports a problem that does not stop the caller's own functions.
func warning(text string) error { return notice{verdict: "warn", text: text} }

// check runs one check and prints its line. It returns false if the check failed.
func (d *doctor) check(ctx context.Context, name string, run func(context.Context) (string, error)) bool {
	detail, err := run(ctx)
	verdict := "ok"
	if n, ok := errors.AsType[notice](err); ok {
		verdict = n.verdict
		detail = n.text
	} else if err != nil {
		verdict = "FAIL"
		detail = cli.Explain(kube.Explain(err)).Error()
		d.failed++
	}
	d.results = append(d.results, checkResult{Check: name, Verdict: strings.ToLower(verdict), Detail: detail})
	if d.output == "" {
		indented := strings.ReplaceAll(plaintext.Escape(detail), "\n", "\n"+strings.Repeat(" ", 19))
		fmt.Fprintf(d.env.Out, "%-5s %-12s %s\n", verdict, name, indented)
	}
	return verdict != "FAIL"
}

const withoutWebhook = `none is registered, so the plugin fills in each pod itself, and uploads the wrapper to it
` + "`kubectl fnrunner install` would add: evaluators from labelled pods, enforcement of the contract,\n" +
	"the cluster's template for every pod, and faster cold starts"

func (d *doctor) examine(ctx context.Context) {
	isReached := d.check(ctx, "cluster", d.reach)
	d.check(ctx, "connection", d.keptConnection)
	if !isReached {
		return
	}
	t := trial.Trial{Settings: d.runtime.Config.Settings}
	d.check(ctx, "defaults", d.clusterTemplate)
	hasTemplate := d.check(ctx, "template", func(ctx context.Context) (string, error) {
		engine, err := d.runtime.Engine()
		if err != nil {
			return "", err
		}
		template, err := engine.Template(ctx)
		if err != nil {
			return "", err
		}
		t.Template = *template
		t.Pool, err = d.runtime.Pool()
		return template.Source, err
	})
	t.Uploads = hasTemplate && t.Settings.WrapperImage == "" && !t.HasWebhook(ctx)
	isPermitted := d.check(ctx, "rights", func(ctx context.Context) (string, error) { return d.permissions(ctx, t.Uploads) })
	if t.Uploads || (t.Settings.WrapperImage == "" && d.isUnregistered(ctx)) {
		d.check(ctx, "webhook", func(context.Context) (string, error) { return withoutWebhook, nil })
	} else if t.Settings.WrapperImage == "" {
		d.check(ctx, "webhook", d.webhook)
		d.check(ctx, "certificate", d.certificate)
	}
	d.check(ctx, "workloads", d.workloads)
	d.check(ctx, "pods", d.evaluators)
	admitted := isPermitted && hasTemplate && d.check(ctx, "admission", func(ctx context.Context) (_ string, err error) {
		t.Image, err = t.Admit(ctx)
		return "a new pod gets " + t.Image, err
	})
	d.check(ctx, "round trip", func(ctx context.Context) (string, error) {
		if !admitted {
			return "", skipped("a check before it failed")
		}
		begun := time.Now()
		err := t.RoundTrip(ctx)
		return fmt.Sprintf("a new pod answered after %s", time.Since(begun).Round(100*time.Millisecond)), err
	})
	if admitted && !t.Uploads {
		d.check(ctx, "runner", func(ctx context.Context) (string, error) { return d.runner(ctx, t) })
	}
}

func (d *doctor) reach(ctx context.Context) (string, error) {
	_, err := kube.Request(ctx, d.cluster.Client.RESTClient().Get().AbsPath("/api").DoRaw)
	return fmt.Sprintf("%s, namespace %s", d.cluster.Client.Host, d.cluster.Namespace), err
}

func (d *doctor) keptConnection(ctx context.Context) (string, error) {
	kept, _, err := keptConnections(ctx, d.env)
	if err != nil {
		return "", warning(err.Error())
	}
	if len(kept) == 0 {
		return "none is kept; --keep-connection DURATION keeps one", nil
	}
	var lines []string
	for _, p := range kept {
		lines = append(lines, fmt.Sprintf("kept by process %d (%s) at %s, with %d tunnel(s), until it is idle for %s\nits log is %s",
			p.PID, p.Version, p.Socket, p.Tunnels, p.Idle, p.LogFile()))
	}
	return strings.Join(lines, "\n"), nil
}

func (d *doctor) clusterTemplate(ctx context.Context) (string, error) {
	template, err := templates.LoadCluster(ctx, d.cluster.Client)
	switch {
	case apierrors.IsForbidden(err):
		return "", skipped("you may not read the cluster's template, if there is one")
	case err != nil:
		return "", fmt.Errorf("%w\ncorrect it with: kubectl edit configmap %s -n %s",
			err, templates.DefaultName, kube.SystemNamespace)
	case template.Source == "":
		return "the cluster has no template", nil
	case len(template.Warnings) > 0:
		return "", warning(strings.Join(template.Warnings, "\n"))
	}
	return fmt.Sprintf("%s, with %d rewrite rule(s)", template.Source, len(template.Rewrites())), nil
}

func (d *doctor) workloads(ctx context.Context) (string, error) {
	refusals, err := d.cluster.Inventory().Refusals(ctx, inventory.Scope{Namespace: d.cluster.Namespace})
	if err != nil || len(refusals) == 0 {
		return "no workload that you may list has rejected pods", err
	}
	var lines []string
	for _, refusal := range refusals {
		lines = append(lines, refusal.Error())
	}
	return "", warning(strings.Join(lines, "\n"))
}

// evaluators names the namespace's evaluators that have no wrapper, or that would be refused today.
func (d *doctor) evaluators(ctx context.Context) (string, error) {
	pods, err := d.cluster.Inventory().List(ctx, inventory.Scope{Namespace: d.cluster.Namespace})
	if err != nil {
		return "", skipped("you may not list them")
	}
	var lines []string
	for _, pod := range pods {
		if admission.MissedWebhook(pod) {
			lines = append(lines, fmt.Sprintf("pod %s has no wrapper: %s; %s", pod.Name, admission.MissedWebhookCause,
				admission.MissedWebhookRemedy))
			continue
		}
		if podstate.HasEnded(pod) || pod.DeletionTimestamp != nil {
			continue
		}
		refusal, err := admission.WouldRefuse(ctx, d.cluster.Client, pod)
		switch {
		case err != nil:
			lines = append(lines, fmt.Sprintf("cannot tell whether pod %s is still allowed: %v", pod.Name, err))
		case refusal != "" && podspec.IsOurs(pod):
			lines = append(lines, fmt.Sprintf("pod %s would be refused today, and `kubectl fnrunner prune` deletes it", pod.Name))
		case refusal != "":
			lines = append(lines, fmt.Sprintf("pod %s would be refused today, so correct or delete it: %s", pod.Name, refusal))
		}
	}
	if len(lines) > 0 {
		return "", warning(strings.Join(lines, "\n"))
	}
	return "every evaluator has its wrapper, and would be admitted today", nil
}

func (d *doctor) permissions(ctx context.Context, uploads bool) (string, error) {
	wanted := []string{
		"create pods", "get pods", "list pods", "watch pods", "delete pods",
		"get pods/portforward", "create pods/portforward",
	}
	if uploads {
		wanted = append(wanted, "get pods/attach", "create pods/attach")
	}
	if d.runtime.Config.Settings.Service {
		wanted = append(wanted, "get services", "create services")
	}
	var missing []string
	for _, permission := range wanted {
		allowed, err := d.isAllowed(ctx, permission)
		if err != nil {
			return "", err
		}
		if !allowed {
			missing = append(missing, permission)
		}
	}
	if len(missing) > 0 {
		return "", fmt.Errorf("you may not: %s\n"+
			"ask for: kubectl create rolebinding fnrunner --clusterrole edit --user YOU -n %s\n"+
			"where `install` has run, the narrower ClusterRole fnrunner-user is enough too",
			strings.Join(missing, ", "), d.cluster.Namespace)
	}
	return "you may create, call and delete pods", nil
}

// isAllowed asks the API server whether the user has a permission, which is written "VERB RESOURCE[/SUBRESOURCE]".
func (d *doctor) isAllowed(ctx context.Context, permission string) (bool, error) {
	verb, resource, _ := strings.Cut(permission, " ")
	resource, subresource, _ := strings.Cut(resource, "/")
	review := new(authorizationv1.SelfSubjectAccessReview)
	review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
		Namespace:   d.cluster.Namespace,
		Verb:        verb,
		Resource:    resource,
		Subresource: subresource,
	}
	review, err := d.target.Client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
	if err != nil {
		return false, err
	}
	return review.Status.Allowed, nil
}
