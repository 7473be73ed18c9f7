package podspec_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// A workspaceView is what a pod's spec says about the function's writable directories.
type workspaceView struct {
	// Emptied is the directory that the wrapper empties, and Kept lists the mounts that it does not reset.
	Emptied string
	Kept    []string
	// Seeded lists the directories that get the image's files.
	Seeded []string
	// IsSticky is set if /tmp is the directory that the copy container creates.
	IsSticky bool
}

func viewWorkspace(t *testing.T, pod *corev1.Pod) workspaceView {
	t.Helper()
	var view workspaceView
	fn := templating.Function(pod)
	for _, env := range fn.Env {
		switch env.Name {
		case evaluator.EnvScratchDir:
			view.Emptied = env.Value
		case evaluator.EnvKeepMounts:
			if err := json.Unmarshal([]byte(env.Value), &view.Kept); err != nil {
				t.Fatal(err)
			}
		}
	}
	tmp := fn.VolumeMounts[slices.IndexFunc(fn.VolumeMounts, func(m corev1.VolumeMount) bool {
		return path.Join("/", m.MountPath) == "/tmp"
	})]
	for _, c := range pod.Spec.InitContainers {
		switch c.Name {
		case "fnrunner-seed":
			view.Seeded = c.Command[2:]
		case templating.CopyContainer:
			creates := slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool {
				return m.Name == tmp.Name && m.MountPath == evaluator.TmpVolumeDir
			})
			view.IsSticky = creates && tmp.SubPath == evaluator.TmpSubPath && tmp.SubPathExpr == ""
		}
	}
	return view
}

// workspacePod builds a pod with these settings, and fills in its contract and its workspace.
func workspacePod(t *testing.T, settings podspec.Settings, config image.Config) *corev1.Pod {
	t.Helper()
	ref, err := image.Parse("registry.example/f:v1.0.0")
	if err != nil {
		t.Fatal(err)
	}
	spec, _, err := podspec.Build(ref, podspec.Template{Source: podspec.BuiltIn}, settings)
	if err != nil {
		t.Fatal(err)
	}
	pod := spec.Pod(podspec.PodOptions{Namespace: "n"})
	if _, err := templating.Fill(pod, "wrapper", templating.Image{Cmd: []string{"fn"}}); err != nil {
		t.Fatal(err)
	}
	podspec.SeedWorkspace(pod, config)
	return pod
}

// generateTmp returns an edit that gives a pod its author's own /tmp, and the workspace that the pod must then have.
func generateTmp(random *rand.Rand, config image.Config) (edit func(*corev1.Pod), want workspaceView) {
	sources := []corev1.VolumeSource{
		{EmptyDir: &corev1.EmptyDirVolumeSource{}},
		{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}},
		{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "claim"}},
		{HostPath: &corev1.HostPathVolumeSource{Path: "/scratch"}},
	}
	name := []string{"tmp", "cache", "fnrunner-tmp"}[random.IntN(3)]
	source := sources[random.IntN(len(sources))]
	mounts := []corev1.VolumeMount{
		{Name: name, MountPath: "/tmp"},
		{Name: name, MountPath: "/tmp/"},
		{Name: name, MountPath: "tmp", SubPath: "a/b"},
		{Name: name, MountPath: "/var/../tmp", SubPathExpr: "$(A)"},
	}[random.IntN(4):][:1]
	dirs := []string{"/tmp"}
	if random.IntN(2) == 0 {
		mounts = append(mounts, corev1.VolumeMount{Name: name, MountPath: "/var/tmp"})
		dirs = append(dirs, "/var/tmp")
	}
	if random.IntN(2) == 0 {
		mounts = append(mounts, corev1.VolumeMount{Name: "data", MountPath: "/tmp/data"})
		want.Kept = []string{"/tmp/data"}
	}
	otherContainer := []string{"", "", "setup", templating.CopyContainer}[random.IntN(4)]

	if source.EmptyDir == nil || otherContainer != "" {
		want.Kept = slices.Sorted(slices.Values(append(want.Kept, dirs...)))
	} else {
		want.Emptied = "/tmp"
		want.IsSticky = true
		want.Seeded = dirs
		if config.Digest != "" && !config.UsesTmp {
			want.Seeded = dirs[1:]
		}
	}
	return func(pod *corev1.Pod) {
		pod.Spec.Volumes = []corev1.Volume{{Name: name, VolumeSource: source}, {Name: "data", VolumeSource: sources[0]}}
		templating.Function(pod).VolumeMounts = slices.Clone(mounts)
		other := corev1.Container{Name: otherContainer, VolumeMounts: []corev1.VolumeMount{{Name: name, MountPath: "/shared"}}}
		if otherContainer == "setup" {
			other.Image = "setup"
		}
		if otherContainer != "" {
			pod.Spec.InitContainers = []corev1.Container{other}
		}
	}, want
}

func TestAnEmptyDirAtTmpIsResetUnlessItIsShared(t *testing.T) {
	for seed := range uint64(150) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			config := []image.Config{{}, {Digest: "sha256:1"}, {Digest: "sha256:1", UsesTmp: true}}[random.IntN(3)]
			edit, want := generateTmp(random, config)
			pod := workspacePod(t, podspec.Settings{Edit: edit}, config)
			if diff := cmp.Diff(want, viewWorkspace(t, pod), cmpopts.EquateEmpty()); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
			if unlisted := podspec.UnlistedMounts(pod); len(unlisted) > 0 {
				t.Errorf("the pod would get no calls, because of %v", unlisted)
			}
			if findings := templating.Check(pod); len(findings) > 0 {
				t.Errorf("the pod breaks the contract: %v", findings)
			}
			again := pod.DeepCopy()
			podspec.SeedWorkspace(again, config)
			if diff := cmp.Diff(pod, again); diff != "" {
				t.Errorf("a second admission changes the pod: %s", diff)
			}
			if want.IsSticky {
				checkMountsAreDisjoint(t, templating.Function(pod).VolumeMounts)
			}
		})
	}
}

// checkMountsAreDisjoint fails if one mount shows the directory of another, which emptying it would remove.
func checkMountsAreDisjoint(t *testing.T, mounts []corev1.VolumeMount) {
	t.Helper()
	for i, outer := range mounts {
		for j, inner := range mounts {
			if i != j && strings.HasPrefix(path.Join(inner.Name, inner.SubPath)+"/", path.Join(outer.Name, outer.SubPath)+"/") {
				t.Errorf("%s contains %s", outer.MountPath, inner.MountPath)
			}
		}
	}
}

func TestAVolumeInsideAnUploadGetsAMountPoint(t *testing.T) {
	pod := workspacePod(t, podspec.Settings{
		Mounts:   []podspec.Mount{{Target: "/rules"}, {Target: "/rule"}},
		Secrets:  []podspec.SecretMount{{Name: "key", Path: "/rules/private/key"}},
		Writable: []string{"/rules/cache", "/rulesets"},
	}, image.Config{})
	got := slices.DeleteFunc(templating.Function(pod).VolumeMounts, func(m corev1.VolumeMount) bool {
		return !strings.HasPrefix(m.MountPath, "/wrapper-server-mounts/")
	})
	want := []corev1.VolumeMount{
		{Name: templating.ToolsVolume, MountPath: "/wrapper-server-mounts/dir-0/private/key", SubPath: "mounts/dir-0/private/key"},
		{Name: templating.ToolsVolume, MountPath: "/wrapper-server-mounts/dir-0/cache", SubPath: "mounts/dir-0/cache"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestCheckWritable(t *testing.T) {
	for dir, isAllowed := range map[string]bool{
		"/cache": true, "/device": true, "/a/../b": true,
		"cache": false, "/": false, "/a/..": false, "/a,b": false, "/dev": false, "/proc/1": false, "/wrapper-server-tools/x": false,
	} {
		t.Run(dir, func(t *testing.T) {
			if err := podspec.CheckWritable(dir); (err == nil) != isAllowed {
				t.Errorf("got %v, want allowed: %t", err, isAllowed)
			}
		})
	}
}
