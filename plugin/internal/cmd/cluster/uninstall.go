package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/install"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podclient"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/workload"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

type uninstallOptions struct {
	timeout time.Duration
	dryRun  cli.DryRunFlag
}

func newUninstall(env *cli.Env) *cobra.Command {
	o := new(uninstallOptions)
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Remove the webhook and fnrunner's pods",
		Long: `Remove all that install applied, the namespace fnrunner-system with it, and the pods
that fnrunner created in any namespace. It first prints or names your own objects that go with
its namespaces, such as pod templates, and names your workloads and bindings that will stop working.`,
		Example: `  kubectl fnrunner uninstall --dry-run`,
		Args:    cobra.NoArgs,
		RunE:    env.RunE(o),
	}
	cmd.Flags().DurationVar(&o.timeout, "timeout", 3*time.Minute, "How long to wait until everything is gone")
	o.dryRun.Add(cmd, "Only say what would be deleted, and what would stop working")
	return cmd
}

func (*uninstallOptions) Complete(*cobra.Command, []string) error { return nil }

func (o *uninstallOptions) Validate() error {
	if o.timeout <= 0 {
		return fmt.Errorf("--timeout: %s must be positive", o.timeout)
	}
	return nil
}

func (o *uninstallOptions) Run(ctx context.Context, env *cli.Env) error {
	cluster, target, err := connectInstaller(env)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()
	objects, objectsErr := target.Installed(ctx)
	pods, podsErr := listOwnPods(ctx, cluster.Client)
	if err := cmp.Or(objectsErr, podsErr); err != nil {
		return err
	}
	if len(objects)+len(pods) == 0 {
		fmt.Fprintln(env.Out, "fnrunner was not installed.")
		return nil
	}
	if webhook := install.FindDeployment(objects, install.WebhookName); webhook != nil {
		if release := webhook.GetAnnotations()["meta.helm.sh/release-name"]; release != "" {
			return fmt.Errorf("this installation is a Helm release; run `helm uninstall %s -n %s` first", release, kube.SystemNamespace)
		}
	}
	if len(objects) > 0 {
		lossesErr := printLosses(ctx, env, target, objects)
		if err := errors.Join(lossesErr, warnOfDependents(ctx, env, cluster.Client, target)); err != nil {
			return err
		}
	}
	if o.dryRun.IsOn() {
		printDeletions(env.Out, objects, pods)
		return nil
	}

	if err := target.Delete(ctx, objects); err != nil {
		return err
	}
	// List the pods again, since the runner may have created more before it stopped.
	if pods, err = listOwnPods(ctx, cluster.Client); err != nil {
		return err
	}
	for _, pod := range pods {
		if err := podclient.Retire(ctx, cluster.Client, pod); err != nil {
			return err
		}
	}
	if err := target.AwaitNamespaces(ctx, objects); err != nil {
		return err
	}
	fmt.Fprintln(env.Out, "fnrunner is uninstalled.")
	return nil
}

func listOwnPods(ctx context.Context, client *kube.Client) ([]*corev1.Pod, error) {
	pods, err := client.ListPods(ctx, metav1.NamespaceAll, podspec.HashLabel)
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !podspec.IsOurs(pod) || pod.DeletionTimestamp != nil }), err
}

func warnOfDependents(ctx context.Context, env *cli.Env, client *kube.Client, target install.Cluster) error {
	workloads, workloadsErr := workload.Client{Client: client}.OfEvaluators(ctx, metav1.NamespaceAll)
	for _, w := range workloads {
		if len(templating.Check(&w.Template)) > 0 {
			env.Console.Warn(fmt.Sprintf("%s in %s remains, and its new pods will get no wrapper", w, w.Namespace))
		}
	}
	bindings, bindingsErr := target.UserBindings(ctx)
	for _, binding := range bindings {
		env.Console.Warn(binding + " remains, and will grant nothing")
	}
	return errors.Join(workloadsErr, bindingsErr)
}

func printDeletions(out io.Writer, objects []*unstructured.Unstructured, pods []*corev1.Pod) {
	say := func(kind string, object metav1.Object) {
		place := ""
		if object.GetNamespace() != "" {
			place = " from " + object.GetNamespace()
		}
		fmt.Fprintf(out, "%s/%s deleted%s (dry run)\n", strings.ToLower(kind), object.GetName(), place)
	}
	for _, object := range objects {
		say(object.GetKind(), object)
	}
	for _, pod := range pods {
		say("pod", pod)
	}
}

// printLosses shows the operator's own objects in the namespaces that are about to be deleted. It prints ConfigMaps and
// PodTemplates as documents that kubectl can apply again. It only names other objects, which may hold credentials.
// After a document, the rest of the command's stdout becomes YAML comments, so that all of it can be applied.
func printLosses(ctx context.Context, env *cli.Env, target install.Cluster, deleted []*unstructured.Unstructured) error {
	objects, err := target.OperatorsObjects(ctx, deleted)
	if err != nil {
		return err
	}
	out := env.Out
	for _, object := range objects {
		if object.GetKind() != "ConfigMap" && object.GetKind() != "PodTemplate" {
			env.Console.Warn(install.Describe(object) + " is not fnrunner's, and is deleted with its namespace")
			continue
		}
		for _, field := range []string{"creationTimestamp", "generation", "managedFields", "resourceVersion", "uid"} {
			unstructured.RemoveNestedField(object.Object, "metadata", field)
		}
		unstructured.RemoveNestedField(object.Object, "metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration")
		text, err := yaml.Marshal(object.Object)
		if err != nil {
			return err
		}
		const heading = "# This object is deleted with its namespace. Keep this copy, to apply it again."
		if _, err := fmt.Fprintf(out, "%s\n%s---\n", heading, text); err != nil {
			return err
		}
		env.Out = commentWriter{out: out}
	}
	return nil
}

// A commentWriter turns lines into YAML comments. Each write must be one whole line.
type commentWriter struct{ out io.Writer }

func (w commentWriter) Write(line []byte) (int, error) {
	_, err := fmt.Fprintf(w.out, "# %s", line)
	return len(line), err
}
