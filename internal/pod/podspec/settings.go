package podspec

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/expansion"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// Settings are the caller's own choices, which go over every template. A zero value changes nothing.
type Settings struct {
	// Overlays go over the templates, and under the other Settings. OverlaySource names them in a pod's Origins.
	Overlays      []templating.Layer
	OverlaySource string
	// Rewrites follow the templates' rewrite rules.
	Rewrites image.Rewrites
	// WrapperImage is set by a caller that fills in its pods itself, without the webhook.
	WrapperImage string
	// WrapperArchitectures are those of WrapperImage. They are looked up if the list is empty.
	WrapperArchitectures []string
	// Entrypoint is the function's argv, in place of its image's.
	Entrypoint []string
	// Args follow the function's command, in place of its image's CMD.
	Args       []string
	PullPolicy corev1.PullPolicy

	Requests, Limits    corev1.ResourceList
	Labels, Annotations map[string]string
	ServiceAccount      string
	PullSecrets         []string
	Secrets             []SecretMount
	Mounts              []Mount
	// Writable lists directories of the image that the function may write to. They are reset after each call.
	Writable []string
	User     *User

	// TTL is how long a pod waits for a call before it retires.
	TTL time.Duration
	// Concurrency is how many calls a pod runs at once.
	Concurrency int
	// Network lets the function open sockets.
	Network bool
	// Service gives each pod a Service, and lets it accept calls from the cluster's network.
	Service bool
	// Token makes a pod with a Service require a secret, which only callers who may read the pod can know.
	Token bool
	// TokenOfNamedAccount gives the function the token of a ServiceAccount that a layer names, as Porch does.
	TokenOfNamedAccount bool
	// Edit, if set, changes the pod after the other Settings have been applied.
	Edit func(*corev1.Pod)
	// Salt goes into the hash, so that no caller without the same Salt shares the pods.
	Salt string
}

// A SecretMount is a Secret that is mounted read-only at a path.
type SecretMount struct{ Name, Path string }

// A Mount is a directory or a file in the container that each call fills with the files that it uploads.
type Mount struct {
	Target string
	File   bool
}

// A User is the uid and gid that the function runs as.
type User struct{ UID, GID int64 }

// Profile returns the requests and limits of a named size.
func Profile(name string) (requests, limits corev1.ResourceList, err error) {
	figures, ok := map[string][4]string{
		"XS": {"50m", "64Mi", "150m", "256Mi"},
		"S":  {"100m", "128Mi", "200m", "256Mi"},
		"M":  {"200m", "256Mi", "400m", "512Mi"},
		"L":  {"400m", "512Mi", "800m", "1024Mi"},
		"XL": {"800m", "1024Mi", "1600m", "2048Mi"},
	}[strings.ToUpper(name)]
	if !ok {
		return nil, nil, fmt.Errorf("%q is not a profile; choose XS, S, M, L or XL", name)
	}
	list := func(cpu, memory string) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
	}
	return list(figures[0], figures[1]), list(figures[2], figures[3]), nil
}

func (s Settings) apply(pod *corev1.Pod) {
	fn := templating.Function(pod)
	for key, value := range s.Labels {
		metav1.SetMetaDataLabel(&pod.ObjectMeta, key, value)
	}
	for key, value := range s.Annotations {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value)
	}
	if len(s.Writable) > 0 {
		dirs := slices.Concat(writableDirs(pod), s.Writable)
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, evaluator.WritableAnnotation, strings.Join(dirs, ","))
	}
	fn.Resources.Requests = override(fn.Resources.Requests, s.Requests)
	fn.Resources.Limits = override(fn.Resources.Limits, s.Limits)
	if s.ServiceAccount != "" {
		// Leave automountServiceAccountToken unset, so that the ServiceAccount's own setting applies.
		pod.Spec.ServiceAccountName = s.ServiceAccount
		pod.Spec.DeprecatedServiceAccount = ""
		pod.Spec.AutomountServiceAccountToken = nil
	}
	for _, name := range s.PullSecrets {
		if secret := (corev1.LocalObjectReference{Name: name}); !slices.Contains(pod.Spec.ImagePullSecrets, secret) {
			pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, secret)
		}
	}
	for i, secret := range s.Secrets {
		name := "fnrunner-secret-" + strconv.Itoa(i) // A Secret's name may have dots, and a volume's may not.
		source := corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: secret.Name}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
		mount(fn, corev1.VolumeMount{Name: name, MountPath: secret.Path, ReadOnly: true})
	}
	if s.User != nil {
		security(fn).RunAsUser = &s.User.UID
		security(fn).RunAsGroup = &s.User.GID
	}
	if s.TTL > 0 {
		SetEnv(fn, evaluator.EnvIdleTimeout, s.TTL.String())
	}
	if s.Concurrency > 0 {
		SetEnv(fn, evaluator.EnvConcurrency, strconv.Itoa(s.Concurrency))
	}
	s.applyEntrypoint(pod, fn)
	s.applyArgs(pod, fn)
	s.applyMounts(fn)
	if s.Edit != nil {
		s.Edit(pod)
	}
}

func (s Settings) applyEntrypoint(pod *corev1.Pod, fn *corev1.Container) {
	if len(s.Entrypoint) > 0 {
		argv := expansion.EscapeAll(s.Entrypoint)
		if flags, _ := templating.Argv(pod); len(flags) > 0 { // Keep the template's flags for the wrapper.
			fn.Command = fn.Command[:1]
			fn.Args = slices.Concat(flags, []string{"--"}, argv)
		} else {
			fn.Command = argv
			fn.Args = nil
		}
		fn.ImagePullPolicy = corev1.PullIfNotPresent
	}
	// Do not set imagePullPolicy: Always on an image that will be pinned to a digest.
	if s.PullPolicy == corev1.PullNever || (s.PullPolicy == corev1.PullAlways && !templating.NeedsImage(pod)) {
		fn.ImagePullPolicy = s.PullPolicy
	}
}

func (s Settings) applyArgs(pod *corev1.Pod, fn *corev1.Container) {
	if len(s.Args) == 0 {
		return
	}
	// Drop a template's args, or its flags for the wrapper, which would be mistaken for the function's args.
	if templating.NeedsImage(pod) {
		fn.Command = nil
		fn.Args = nil
	}
	fn.Args = append(fn.Args, expansion.EscapeAll(s.Args)...)
}

// applyMounts mounts each upload twice: writable for the wrapper, which unpacks it, and read-only at its target.
func (s Settings) applyMounts(fn *corev1.Container) {
	if len(s.Mounts) == 0 {
		return
	}
	const dir = "/wrapper-server-mounts"
	SetEnv(fn, evaluator.EnvMountsDir, dir)
	SetEnv(fn, evaluator.EnvConcurrency, "1")
	mount(fn, corev1.VolumeMount{Name: templating.ToolsVolume, MountPath: dir, SubPath: evaluator.MountsSubPath})
	for i, m := range s.Mounts {
		subPath := path.Join(evaluator.MountsSubPath, evaluator.MountName(i, m.File))
		mount(fn, corev1.VolumeMount{Name: templating.ToolsVolume, MountPath: m.Target, SubPath: subPath, ReadOnly: true})
	}
}

// mount adds a volume mount, in place of any at the same path.
func mount(c *corev1.Container, m corev1.VolumeMount) {
	taken := func(other corev1.VolumeMount) bool { return path.Clean(other.MountPath) == path.Clean(m.MountPath) }
	c.VolumeMounts = append(slices.DeleteFunc(c.VolumeMounts, taken), m)
}

func override(list, with corev1.ResourceList) corev1.ResourceList {
	merged := corev1.ResourceList{}
	maps.Copy(merged, list)
	maps.Copy(merged, with)
	return merged
}
