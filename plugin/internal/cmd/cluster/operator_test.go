//go:build unix

package cluster_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/dynamic"

	"github.com/kubectl-fnrunner/fnrunner/internal/image/bundle"
	"github.com/kubectl-fnrunner/fnrunner/internal/testcluster"
	"github.com/kubectl-fnrunner/fnrunner/plugin"
	"github.com/kubectl-fnrunner/fnrunner/test/transcript"
)

func TestMain(m *testing.M) { testcluster.Main(m) }

// An operator runs commands against a cluster that has no installation at first. The test's end uninstalls.
type operator struct {
	*testing.T
	*testcluster.Node
	registry testcluster.Registry
	// images is the directory of --images.
	images string
	// systemNode runs the pods of fnrunner-system.
	systemNode *testcluster.Node
}

func newOperator(t *testing.T) operator {
	o := operator{T: t, Node: testcluster.NewNode(t), registry: testcluster.NewRegistry(t), images: writeImages(t, runtime.GOARCH)}
	o.systemNode = testcluster.NodeFor(t, system)
	o.UseFromPlugin(t)
	t.Setenv("XDG_RUNTIME_DIR", t.TempDir())
	o.setNetwork("closed")
	startControllers(t)
	t.Cleanup(func() {
		var out bytes.Buffer
		streams := genericiooptions.IOStreams{Out: io.Discard, ErrOut: &out}
		if plugin.Run(context.Background(), streams, []string{"kubectl-fnrunner", "uninstall"}) != 0 {
			t.Error(&out)
		}
	})
	return o
}

// writeImages returns a directory with fnrunner's images, whose programs are empty files.
func writeImages(t *testing.T, architecture string) string {
	binaries := t.TempDir()
	must(t, os.Mkdir(filepath.Join(binaries, architecture), 0o755))
	for _, program := range []string{bundle.WrapperProgram, bundle.AllProgram} {
		must(t, os.WriteFile(filepath.Join(binaries, architecture, program), nil, 0o755))
	}
	images, err := bundle.Build(binaries, []string{architecture})
	must(t, err)
	dir := filepath.Join(t.TempDir(), "images")
	must(t, images.Write(dir))
	return dir
}

// setNetwork sets what a trial pod answers when it is asked whether it reaches another pod: "open" or "closed".
func (o operator) setNetwork(answer string) {
	script := `if [ "$1" = reach ]; then printf ` + answer + `; else cat; fi`
	o.Substitute(bundle.WrapperPath, script)
	o.systemNode.Substitute(bundle.WrapperPath, script)
}

func (o operator) run(args ...string) transcript.Outcome { return transcript.Run(o.T, args...) }

func (o operator) tryInstall(flags ...string) transcript.Outcome {
	return o.run(append([]string{"install", "--images", o.images, "--registry", o.registry.Prefix()}, flags...)...)
}

// install lets the webhook read the test's registry, which is on loopback.
func (o operator) install(flags ...string) transcript.Outcome {
	o.Helper()
	result := o.tryInstall(append(flags, "--allow-registry-network=127.0.0.0/8")...)
	if result.Status != 0 {
		o.Fatal(result.Stderr)
	}
	return result
}

// printManifests returns what install --dry-run prints.
func (o operator) printManifests(flags ...string) string {
	var out bytes.Buffer
	args := []string{"kubectl-fnrunner", "install", "--dry-run", "--images", o.images, "--registry", o.registry.Prefix()}
	if plugin.Run(o.Context(), genericiooptions.IOStreams{Out: &out, ErrOut: &out}, append(args, flags...)) != 0 {
		o.Fatal(&out)
	}
	return out.String()
}

// scale sets the replicas of a server, and waits until its status says so.
func (o operator) scale(name string, replicas int32) {
	deployments := o.Client.AppsV1().Deployments(system)
	patch := fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, replicas)
	_, err := deployments.Patch(o.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
	must(o.T, err)
	testcluster.Await(o.T, "the new number of replicas", func() bool {
		deployment, err := deployments.Get(o.Context(), name, metav1.GetOptions{})
		return err == nil && deployment.Status.AvailableReplicas == replicas
	})
}

// apply applies a stream of YAML objects server-side, with the test's namespace in place of NAMESPACE.
func (o operator) apply(manager, manifests string) {
	o.Helper()
	decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(regexp.MustCompile(`\bNAMESPACE\b`).ReplaceAllString(manifests, o.Namespace)))
	for {
		object := new(unstructured.Unstructured)
		err := decoder.Decode(object)
		if errors.Is(err, io.EOF) {
			return
		}
		must(o.T, err)
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		objects := dynamic.NewForConfigOrDie(testcluster.Config()).Resource(resource).Namespace(object.GetNamespace())
		_, err = objects.Apply(o.Context(), object.GetName(), object, metav1.ApplyOptions{FieldManager: manager, Force: true})
		must(o.T, err)
		if object.GetLabels()["app.kubernetes.io/part-of"] == "" { // uninstall removes the others.
			o.Cleanup(func() { _ = objects.Delete(context.Background(), object.GetName(), *metav1.NewDeleteOptions(0)) })
		}
	}
}

// deployments returns the replicas of each Deployment in fnrunner-system.
func (o operator) deployments() map[string]int32 {
	list, err := o.Client.AppsV1().Deployments(system).List(o.Context(), metav1.ListOptions{})
	must(o.T, err)
	replicas := map[string]int32{}
	for _, d := range list.Items {
		replicas[d.Name] = *d.Spec.Replicas
	}
	return replicas
}

// webhookArgs returns the arguments that follow the two ports.
func (o operator) webhookArgs() []string {
	webhook, err := o.Client.AppsV1().Deployments(system).Get(o.Context(), "fnrunner-webhook", metav1.GetOptions{})
	must(o.T, err)
	return webhook.Spec.Template.Spec.Containers[0].Args[2:]
}

func writeFile(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
