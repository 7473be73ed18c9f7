package admission_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/randfill"

	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// generate returns a random labelled pod, in which some strings are names that the contract uses.
func generate(seed int64) *corev1.Pod {
	words := []string{
		"function",
		"copy-wrapper-server",
		"wrapper-server-tools",
		"/wrapper-server-tools",
		"/wrapper-server-tools/wrapper-server",
		"--",
		"$(X)",
	}
	pod := new(corev1.Pod)
	randfill.NewWithSeed(seed).NilChance(0.5).NumElements(1, 2).Funcs(func(s *string, c randfill.Continue) {
		*s = fmt.Sprint("s", c.Intn(1000))
		if c.Intn(8) == 0 {
			*s = words[c.Intn(len(words))]
		}
	}, func(*corev1.PersistentVolumeClaimTemplate, randfill.Continue) {}).Fill(&pod.Spec)
	if n := len(pod.Spec.Containers); n > 1 {
		pod.Spec.Containers[int(seed)%n].Name = "function"
	}
	pod.Labels = map[string]string{templating.EvaluatorLabel: "true"}
	// The API server sends only what it has encoded itself.
	return parse[corev1.Pod](string(must(json.Marshal(pod))))
}

// lostFields returns what was set before and is not the same after, as a merge patch.
func lostFields(before, after *corev1.SecurityContext) string {
	if before == nil {
		return ""
	}
	restored := must(jsonpatch.MergePatch(must(json.Marshal(after)), must(json.Marshal(before))))
	return strings.Trim(string(must(jsonpatch.CreateMergePatch(restored, must(json.Marshal(after))))), "{}")
}

func TestGeneratedPodsLoseNothing(t *testing.T) {
	seeds := 400
	if testing.Short() {
		seeds = 100
	}
	admitted := 0
	for seed := range seeds {
		before := generate(int64(seed))
		result, err := admit(t, before, inputs())
		if err != nil {
			continue
		}
		admitted++
		was := templating.Function(before)
		is := templating.Function(result.Pod)
		own := slices.Concat(was.Command, was.Args)
		words := slices.Concat(is.Command, is.Args)
		if !slices.Equal(words[:len(own)], own) && !slices.Equal(words[len(words)-len(own):], own) {
			t.Fatalf("seed %d: %q became %q", seed, own, words)
		}
		if lost := lostFields(was.SecurityContext, is.SecurityContext); lost != "" {
			t.Fatalf("seed %d: the security context lost %s", seed, lost)
		}
		ignoreRename := cmp.FilterPath(func(p cmp.Path) bool { return p.Last().String() == ".ContainerName" }, cmp.Ignore())
		if diff := cmp.Diff(before, withoutAdditions(result.Pod, before), ignoreRename); diff != "" {
			t.Fatalf("seed %d:\n%s", seed, diff)
		}
	}
	if admitted < seeds/5 {
		t.Errorf("only %d pods were admitted, which proves little", admitted)
	}
}

// withoutAdditions takes from an admitted pod what admission may add or rewrite. The rest must be the author's.
func withoutAdditions(after, before *corev1.Pod) *corev1.Pod {
	was := templating.Function(before)
	is := templating.Function(after)
	is.Name = was.Name
	is.Image = was.Image
	is.Command = was.Command
	is.Args = was.Args
	is.SecurityContext = was.SecurityContext
	is.Env = is.Env[:len(was.Env)]
	is.VolumeMounts = is.VolumeMounts[:len(was.VolumeMounts)]
	if was.ReadinessProbe == nil {
		is.ReadinessProbe = nil
	}
	after.Annotations = nil
	if before.Spec.AutomountServiceAccountToken == nil {
		after.Spec.AutomountServiceAccountToken = nil
	}
	if before.Spec.Affinity == nil {
		after.Spec.Affinity = nil
	} else if before.Spec.Affinity.NodeAffinity == nil {
		after.Spec.Affinity.NodeAffinity = nil
	}
	after.Spec.Volumes = after.Spec.Volumes[:len(before.Spec.Volumes)]
	after.Spec.InitContainers = after.Spec.InitContainers[:len(before.Spec.InitContainers)]
	return parse[corev1.Pod](string(must(json.Marshal(after))))
}

// forEachNamed visits each object in decoded JSON that has a name.
func forEachNamed(value any, visit func(object map[string]any)) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			forEachNamed(item, visit)
		}
	case map[string]any:
		for _, member := range value {
			forEachNamed(member, visit)
		}
		if value["name"] != nil {
			visit(value)
		}
	}
}

// Admission removes the token's volume and mounts, wherever they are in their lists, and appends to the same lists.
func TestUnknownFieldsStayWithTheirObjects(t *testing.T) {
	const token = "kube-api-access-abcde"
	admitted := 0
	for seed := range 100 {
		pod := generate(int64(seed))
		fn := templating.Function(pod)
		if fn == nil {
			continue
		}
		pod.Spec.AutomountServiceAccountToken = nil
		pod.Spec.ServiceAccountName = "default"
		pod.Spec.Volumes = slices.Insert(pod.Spec.Volumes, seed%(len(pod.Spec.Volumes)+1), corev1.Volume{Name: token})
		mount := corev1.VolumeMount{Name: token, MountPath: "/token"}
		fn.VolumeMounts = slices.Insert(fn.VolumeMounts, seed%(len(fn.VolumeMounts)+1), mount)
		fn.Name = templating.FunctionContainer
		result, err := admit(t, pod, inputs())
		if err != nil {
			continue
		}
		admitted++
		var object any
		must(0, json.Unmarshal(must(json.Marshal(pod)), &object))
		missing := 0
		forEachNamed(object, func(named map[string]any) {
			named["unknown"] = named["name"]
			if named["name"] != token {
				missing++
			}
		})
		patch := must(jsonpatch.DecodePatch(must(json.Marshal(result.Patch))))
		var patched any
		must(0, json.Unmarshal(must(patch.Apply(must(json.Marshal(object)))), &patched))
		forEachNamed(patched, func(named map[string]any) {
			if named["unknown"] == named["name"] {
				missing--
			} else if named["unknown"] != nil {
				t.Errorf("seed %d: %s has the unknown field of %s", seed, named["name"], named["unknown"])
			}
		})
		if missing != 0 {
			t.Errorf("seed %d: %d unknown fields were lost", seed, missing)
		}
	}
	if admitted < 20 {
		t.Errorf("only %d pods were admitted, which proves little", admitted)
	}
}
