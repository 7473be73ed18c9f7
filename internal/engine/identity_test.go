package engine_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/testcluster"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

var otherDigest = "sha256:" + strings.Repeat("0", 64)

// edits change the code that a pod runs, and leave its name and labels alone.
var edits = []func(pod *corev1.Pod, fn *corev1.Container){
	func(_ *corev1.Pod, fn *corev1.Container) { fn.Args = append(fn.Args, "--warn-only") },
	func(_ *corev1.Pod, fn *corev1.Container) { fn.Args = append(fn.Args, "") },
	func(_ *corev1.Pod, fn *corev1.Container) { fn.Args[len(fn.Args)-1] += " # edited" },
	func(_ *corev1.Pod, fn *corev1.Container) { fn.Args = slices.Insert(fn.Args, 1, "env") },
	func(_ *corev1.Pod, fn *corev1.Container) { fn.Command = append(fn.Command, "--", "env", "-u", "A") },
	func(_ *corev1.Pod, fn *corev1.Container) { fn.Image = "registry.example/other:v1.0.0" },
	func(_ *corev1.Pod, fn *corev1.Container) {
		name, _, _ := strings.Cut(fn.Image, "@")
		fn.Image = name + "@" + otherDigest
	},
	func(pod *corev1.Pod, fn *corev1.Container) {
		fn.Image = "registry.example/other:v1.0.0@" + otherDigest
		delete(pod.Annotations, "fnrunner.dev/resolved")
	},
}

var debugMap = corev1.LocalObjectReference{Name: "debug"}

// settingEdits keep a pod's image and argv, and may still change what its function does.
var settingEdits = map[string]func(pod *corev1.Pod, fn *corev1.Container){
	"a file mounted over the program": func(pod *corev1.Pod, fn *corev1.Container) {
		fn.VolumeMounts = append(fn.VolumeMounts, corev1.VolumeMount{Name: "debug", MountPath: "/fn", SubPath: "fn"})
		source := corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: debugMap}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "debug", VolumeSource: source})
	},
	"another ConfigMap in a volume": func(pod *corev1.Pod, _ *corev1.Container) {
		i := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == "rules" })
		pod.Spec.Volumes[i].ConfigMap.Name = "lenient"
	},
	"a further variable": func(_ *corev1.Pod, fn *corev1.Container) {
		fn.Env = append(fn.Env, corev1.EnvVar{Name: "WARN_ONLY", Value: "1"})
	},
	"another value": func(_ *corev1.Pod, fn *corev1.Container) {
		fn.Env = append(fn.Env, corev1.EnvVar{Name: "MODE", Value: "lenient"})
	},
	"a missing variable": func(_ *corev1.Pod, fn *corev1.Container) {
		fn.Env = slices.DeleteFunc(fn.Env, func(env corev1.EnvVar) bool { return env.Name == "MODE" })
	},
	"variables from a ConfigMap": func(_ *corev1.Pod, fn *corev1.Container) {
		fn.EnvFrom = []corev1.EnvFromSource{{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: debugMap}}}
	},
	"a working directory": func(_ *corev1.Pod, fn *corev1.Container) { fn.WorkingDir = "/debug" },
	"a hook": func(_ *corev1.Pod, fn *corev1.Container) {
		fn.Lifecycle = &corev1.Lifecycle{PostStart: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"patch"}}}}
	},
	"the network": func(_ *corev1.Pod, fn *corev1.Container) {
		fn.Env = append(fn.Env, corev1.EnvVar{Name: evaluator.EnvNoNetwork, Value: "false"})
	},
}

func TestAPodWithEditedSettingsGetsNoCall(t *testing.T) {
	const template = `
spec:
  containers: [{name: function, env: [{name: MODE, value: strict}], volumeMounts: [{name: rules, mountPath: /rules}]}]
  volumes: [{name: rules, configMap: {name: strict}}]`
	for name, edit := range settingEdits {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.createTemplate(template)
			f.registry.Push("f:v1.0.0", "printf $POD")
			first, err := f.call(f.command(engine.Config{}), engine.Name{Image: "f:v1.0.0"})
			f.must(err)
			f.want(f.command(engine.Config{}), "f:v1.0.0", first)
			f.recreate(&f.node.List()[0], func(pod *corev1.Pod) { edit(pod, templating.Function(pod)) })
			f.want(f.command(engine.Config{}), "f:v1.0.0", strings.TrimSuffix(first, "0")+"1")
		})
	}
}

// recreate replaces a pod by an edited copy, as `kubectl replace --force` does, and waits until the copy is ready.
func (f fixture) recreate(pod *corev1.Pod, edit func(*corev1.Pod)) *corev1.Pod {
	f.Helper()
	f.must(f.node.Pods().Delete(f.Context(), pod.Name, *metav1.NewDeleteOptions(0)))
	edited := &corev1.Pod{Spec: *pod.Spec.DeepCopy()}
	edited.ObjectMeta = metav1.ObjectMeta{Name: pod.Name, Labels: pod.Labels, Annotations: pod.Annotations}
	edited.Spec.NodeName = ""
	edit(edited)
	return f.createReady(edited)
}

func (f fixture) createReady(pod *corev1.Pod) *corev1.Pod {
	f.Helper()
	pod, err := f.node.Pods().Create(f.Context(), pod, metav1.CreateOptions{})
	f.must(err)
	testcluster.Await(f.T, "the pod to be ready", func() bool {
		current, err := f.node.Pods().Get(f.Context(), pod.Name, metav1.GetOptions{})
		return err == nil && podstate.Diagnose(current).Stage == podstate.Ready
	})
	return pod
}

// hideFirstListing makes the first list of a hash's pods come back empty, as if its pod had been created a moment later.
func hideFirstListing() func(*http.Request) {
	var isHidden atomic.Bool
	return func(req *http.Request) {
		if strings.Contains(req.URL.RawQuery, "labelSelector") && isHidden.CompareAndSwap(false, true) {
			req.URL.RawQuery = "labelSelector=absent"
		}
	}
}

// fixedTemplate is a TemplateSource that always gives the built-in template.
type fixedTemplate struct{}

var builtInTemplate = podspec.Template{Source: podspec.BuiltIn}

func (fixedTemplate) Template(context.Context) (*podspec.Template, error) {
	return &builtInTemplate, nil
}

// registryDigests is a DigestSource like the runner's: it asks the registry, and ignores the running pods.
type registryDigests struct{}

func (registryDigests) Digest(ctx context.Context, request engine.DigestRequest) (engine.Resolution, error) {
	config, err := image.NewResolver(image.Options{}).Resolve(ctx, image.Request{Image: request.Spec.Image})
	return engine.Resolution{Digest: config.Digest}, err
}

func (f fixture) longLived(config engine.Config) *engine.Engine {
	config.Templates = fixedTemplate{}
	config.Digests = registryDigests{}
	config.PinsCheckedTags = true
	return engine.New(f.complete(config))
}

func TestAnEditedPodGetsNoCall(t *testing.T) {
	functions := []struct {
		kind, image string
		settings    podspec.Settings
	}{
		{kind: "a full version", image: "f:v1.0.0"},
		{kind: "a floating tag", image: "f:dev"},
		{kind: "a given argv", image: "f:v1.0.0", settings: podspec.Settings{Entrypoint: []string{"sh", "-c", "printf $POD"}}},
	}
	// Each way returns the Engine that makes the second call. The first call was made by the one it is given.
	ways := map[string]func(fixture, engine.Config, *engine.Engine) *engine.Engine{
		"a new command":    func(f fixture, c engine.Config, _ *engine.Engine) *engine.Engine { return f.command(c) },
		"the same command": func(_ fixture, _ engine.Config, first *engine.Engine) *engine.Engine { return first },
		"a runner":         func(f fixture, c engine.Config, _ *engine.Engine) *engine.Engine { return f.longLived(c) },
		"a name that is taken": func(f fixture, c engine.Config, _ *engine.Engine) *engine.Engine {
			return f.intercepting(hideFirstListing()).command(c)
		},
	}
	for way, secondEngine := range ways {
		for seed := range len(edits) {
			random := rand.New(rand.NewPCG(uint64(seed), uint64(len(way))))
			function := functions[random.IntN(len(functions))]
			t.Run(fmt.Sprintf("%s, %s, edit %d", way, function.kind, seed), func(t *testing.T) {
				f := newFixture(t)
				f.registry.Push(function.image, "printf $POD")
				config := engine.Config{Settings: function.settings}
				first := f.command(config)
				_, err := f.call(first, engine.Name{Image: function.image})
				f.must(err)
				edited := f.recreate(&f.node.List()[0], func(pod *corev1.Pod) {
					edits[seed](pod, templating.Function(pod))
					if random.IntN(2) == 0 {
						edits[random.IntN(len(edits))](pod, templating.Function(pod))
					}
				})

				nextSlot := strings.TrimSuffix(edited.Name, "0") + "1"
				f.want(secondEngine(f, config, first), function.image, nextSlot)
				if left := f.node.List()[0]; left.UID != edited.UID || left.DeletionTimestamp != nil {
					t.Error("the edited pod, which somebody may be debugging, was deleted")
				}
			})
		}
	}
}

func TestAPodWithTheSameCodeIsAdoptedAfterAnEdit(t *testing.T) {
	f := newFixture(t)
	f.registry.Push("f:v1.0.0", "printf $POD")
	name, err := f.call(f.command(engine.Config{}), engine.Name{Image: "f:v1.0.0"})
	f.must(err)
	// Without its annotations, only a dry run can show that the pod's argv is the image's.
	f.recreate(&f.node.List()[0], func(pod *corev1.Pod) {
		pod.Labels["debug"] = "true"
		delete(pod.Annotations, "fnrunner.dev/image-command")
		delete(pod.Annotations, "fnrunner.dev/resolved")
	})
	f.want(f.command(engine.Config{}), "f:v1.0.0", name)
}

// evaluatorLike returns a labelled pod that runs the same code as one of the pool's.
func evaluatorLike(pod corev1.Pod, name string) *corev1.Pod {
	evaluator := &corev1.Pod{Spec: *pod.Spec.DeepCopy()}
	evaluator.Name = name
	evaluator.Labels = map[string]string{templating.EvaluatorLabel: "true"}
	evaluator.Annotations = pod.DeepCopy().Annotations
	evaluator.Spec.NodeName = ""
	return evaluator
}

func TestOnlyAnEvaluatorOfTheSameCodeGetsCalls(t *testing.T) {
	for kind, settings := range map[string]podspec.Settings{
		"the image's argv": {},
		"a given argv":     {Entrypoint: []string{"sh", "-c", "printf $POD"}},
	} {
		t.Run(kind, func(t *testing.T) {
			f := newFixture(t)
			f.registry.Push("f:v1.0.0", "printf $POD")
			own, err := f.call(f.command(engine.Config{Settings: settings}), engine.Name{Image: "f:v1.0.0"})
			f.must(err)
			model := f.node.List()[0]
			for i, edit := range edits {
				pod := evaluatorLike(model, fmt.Sprint("edited-", i))
				edit(pod, templating.Function(pod))
				f.createReady(pod)
			}
			config := engine.Config{Settings: settings, Evaluators: templating.EvaluatorLabel}
			f.want(f.command(config), "f:v1.0.0", own)

			f.createReady(evaluatorLike(model, "unedited"))
			command := f.command(config)
			f.want(command, "f:v1.0.0", "unedited")

			f.must(f.node.Pods().Delete(t.Context(), "unedited", *metav1.NewDeleteOptions(0)))
			testcluster.Await(t, "the calls to move to the command's own pod", func() bool {
				got, err := f.call(command, engine.Name{Image: "f:v1.0.0"})
				f.must(err)
				return got == own
			})
		})
	}
}
