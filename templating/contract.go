package templating

import (
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// These names are fixed by the contract.
const (
	// EvaluatorLabel, set to "true", asks the webhook to fill a pod in.
	EvaluatorLabel = "fn.kpt.dev/evaluator"
	// PorchLabel marks the function pods that Porch creates.
	PorchLabel = "fn.kpt.dev/image"
	// FunctionContainer runs the wrapper, in the function's image.
	FunctionContainer = "function"
	// CopyContainer is the init container that copies the wrapper to ToolsVolume.
	CopyContainer = "copy-wrapper-server"
	// ToolsVolume is the emptyDir that holds the wrapper.
	ToolsVolume = "wrapper-server-tools"

	toolsDir    = "/" + ToolsVolume
	wrapperPath = toolsDir + "/wrapper-server"
)

// A Finding is one way in which a pod departs from the contract.
type Finding struct {
	// Point is the contract's point, from 1 to 4.
	Point int `json:"point"`
	// Field is a path such as spec.containers[0].command.
	Field   string `json:"field"`
	Problem string `json:"problem"`
	// Remedy is empty if Fill can fill the point in. A finding with a Remedy is a violation.
	Remedy string `json:"remedy,omitempty"`
}

func (f Finding) String() string {
	text := fmt.Sprintf("point %d: %s: %s", f.Point, f.Field, f.Problem)
	if f.Remedy != "" {
		text += "; " + f.Remedy
	}
	return text
}

// Findings is a list of findings. As an error, it says why a pod is refused.
type Findings []Finding

func (fs Findings) Error() string {
	text := "the pod breaks the function contract:"
	for _, f := range fs {
		text += "\n  " + f.String()
	}
	return text
}

// Violations returns the findings that Fill cannot fix.
func (fs Findings) Violations() Findings {
	return slices.DeleteFunc(slices.Clone(fs), func(f Finding) bool { return f.Remedy == "" })
}

// Check returns every departure from the contract, in the order of its points.
func Check(pod *corev1.Pod) Findings {
	c := checker{spec: &pod.Spec, index: functionIndex(&pod.Spec)}
	_, hasPorchLabel := pod.Labels[PorchLabel]
	c.hasOtherWrapper = hasPorchLabel && pod.Labels[EvaluatorLabel] != "true"
	c.checkName()
	if c.index >= 0 {
		c.checkEntryPoint()
	}
	c.checkVolume()
	c.checkCopyContainer()
	if c.index >= 0 {
		c.checkImageAndMount()
		c.checkArgv()
	}
	slices.SortStableFunc(c.found, func(a, b Finding) int { return a.Point - b.Point })
	return c.found
}

// Function returns the container named "function", or a pod's only container, which Fill renames. Otherwise it returns nil.
func Function(pod *corev1.Pod) *corev1.Container {
	if i := functionIndex(&pod.Spec); i >= 0 {
		return &pod.Spec.Containers[i]
	}
	return nil
}

func functionIndex(spec *corev1.PodSpec) int {
	if len(spec.Containers) == 1 {
		return 0
	}
	return containerIndex(spec.Containers, FunctionContainer)
}

func containerIndex(containers []corev1.Container, name string) int {
	return slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == name })
}

func toolsVolumeIndex(spec *corev1.PodSpec) int {
	return slices.IndexFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == ToolsVolume })
}

func toolsMountIndex(c *corev1.Container) int {
	return slices.IndexFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return path.Join("/", m.MountPath) == toolsDir })
}

func isWholeToolsVolume(m corev1.VolumeMount) bool {
	return m.Name == ToolsVolume && m.SubPath == "" && m.SubPathExpr == ""
}

func inToolsDir(mountPath string) bool {
	return strings.HasPrefix(path.Join("/", mountPath)+"/", toolsDir+"/")
}

// A checker collects the findings about one pod.
type checker struct {
	spec *corev1.PodSpec
	// index is the position of the function's container, or -1.
	index int
	found Findings
	// hasOtherWrapper is set for Porch's pods, whose wrapper may have flags that fnrunner's lacks.
	hasOtherWrapper bool
}

func (c *checker) add(point int, field, problem, remedy string) {
	c.found = append(c.found, Finding{Point: point, Field: field, Problem: problem, Remedy: remedy})
}

func (c *checker) function() *corev1.Container { return &c.spec.Containers[c.index] }

func (c *checker) field(name string) string {
	return fmt.Sprintf("spec.containers[%d].%s", c.index, name)
}

func (c *checker) checkName() {
	switch {
	case len(c.spec.Containers) == 0:
		c.add(1, "spec.containers", "there is no container", `add one named "function"`)
	case c.index < 0:
		c.add(1, "spec.containers", fmt.Sprintf(`none of the %d containers is named "function"`, len(c.spec.Containers)),
			"give that name to the one with the function's image")
	case c.function().Name != FunctionContainer:
		c.add(1, c.field("name"), fmt.Sprintf(`the only container is named %q, not "function"`, c.function().Name), "")
	}
	if i := containerIndex(c.spec.InitContainers, FunctionContainer); i >= 0 {
		c.add(1, fmt.Sprintf("spec.initContainers[%d].name", i), `an init container is named "function"`, "rename it")
	}
}

func (c *checker) checkEntryPoint() {
	fn := c.function()
	if isWrapped(fn) {
		c.checkWrapperFlags()
		return
	}
	namesWrapper := func(word string) bool { return strings.Contains(word, wrapperPath) }
	if !slices.ContainsFunc(slices.Concat(fn.Command, fn.Args), namesWrapper) {
		c.add(2, c.field("command"), "the command is not the wrapper", "")
		return
	}
	before := "the image's ENTRYPOINT"
	if len(fn.Command) > 0 {
		before = fmt.Sprintf("%q", fn.Command[0])
	}
	c.add(2, c.field("command"), before+" comes before the wrapper, and a function's image need not have a shell",
		"make the command ["+wrapperPath+"], or leave the wrapper out and it is filled in")
}

// wrapperFlags lists all of the wrapper's flags. Each takes a value.
var wrapperFlags = []string{"port", "max-request-body-size", "verbosity"}

func (c *checker) checkWrapperFlags() {
	words, _ := splitArgs(c.function())
	for i := 0; i < len(words) && !c.hasOtherWrapper; i++ {
		name, _, hasValue := strings.Cut(words[i], "=")
		switch {
		case !strings.HasPrefix(name, "-"):
			c.add(4, c.field("args"), fmt.Sprintf(`%q is not a flag of the wrapper, and does not follow "--"`, words[i]),
				`put "--" before the function's program`)
			return
		case !slices.Contains(wrapperFlags, strings.TrimPrefix(name[1:], "-")):
			c.add(2, c.field("args"), fmt.Sprintf("the wrapper has no flag %q", name),
				"its flags are --"+strings.Join(wrapperFlags, ", --")+`; the function's own go after "--" and its program`)
			return
		case !hasValue && i+1 == len(words):
			c.add(2, c.field("args"), fmt.Sprintf("the wrapper's flag %s has no value", name), "give it one")
		case !hasValue:
			i++
		}
	}
}

func (c *checker) checkVolume() {
	i := toolsVolumeIndex(c.spec)
	if i < 0 {
		c.add(3, "spec.volumes", "there is no volume "+ToolsVolume, "")
	} else if source := c.spec.Volumes[i].VolumeSource; source.EmptyDir == nil && source != (corev1.VolumeSource{}) {
		c.add(3, fmt.Sprintf("spec.volumes[%d]", i), "the volume "+ToolsVolume+" is not an emptyDir",
			"rename it; the wrapper needs that name")
	}
}

func (c *checker) checkCopyContainer() {
	const rename = "rename it; the container that copies the wrapper needs that name"
	if i := containerIndex(c.spec.Containers, CopyContainer); i >= 0 && i != c.index {
		c.add(3, fmt.Sprintf("spec.containers[%d].name", i), CopyContainer+" is not an init container", rename)
	}
	i := containerIndex(c.spec.InitContainers, CopyContainer)
	if i < 0 {
		c.add(3, "spec.initContainers", "there is no init container "+CopyContainer, "")
		return
	}
	copier := &c.spec.InitContainers[i]
	field := fmt.Sprintf("spec.initContainers[%d].", i)
	writable := func(m corev1.VolumeMount) bool { return isWholeToolsVolume(m) && !m.ReadOnly }
	if copier.RestartPolicy != nil && *copier.RestartPolicy == corev1.ContainerRestartPolicyAlways {
		c.add(3, field+"restartPolicy", CopyContainer+" is a sidecar, so the function would start before the copy is made",
			"remove restartPolicy")
	}
	switch mount := toolsMountIndex(copier); {
	case copier.Image != "":
		if !slices.ContainsFunc(copier.VolumeMounts, writable) {
			c.add(3, field+"volumeMounts", CopyContainer+" cannot write to the volume "+ToolsVolume, "mount that volume, or "+rename)
		}
	case len(copier.Command)+len(copier.Args) > 0:
		c.add(3, field+"image", CopyContainer+" has a command but no image",
			"name the image, or remove the command and both are filled in")
	case mount >= 0 && !writable(copier.VolumeMounts[mount]):
		c.add(3, fmt.Sprintf("%svolumeMounts[%d]", field, mount), toolsDir+" is not the writable volume "+ToolsVolume,
			"remove this mount")
	default:
		c.add(3, field+"image", CopyContainer+" has no image", "")
	}
}

func (c *checker) checkImageAndMount() {
	fn := c.function()
	if strings.TrimSpace(fn.Image) == "" {
		c.add(3, c.field("image"), "there is no image", "name the function's image")
	}
	const remedy = "use another path; the wrapper needs " + toolsDir
	own := toolsMountIndex(fn)
	for i, m := range fn.VolumeMounts {
		if inToolsDir(m.MountPath) && (i != own || !isWholeToolsVolume(m)) {
			c.add(3, c.field(fmt.Sprintf("volumeMounts[%d]", i)),
				fmt.Sprintf("the volume %q is mounted at %s", m.Name, m.MountPath), remedy)
		}
	}
	for i, d := range fn.VolumeDevices {
		if inToolsDir(d.DevicePath) {
			c.add(3, c.field(fmt.Sprintf("volumeDevices[%d]", i)), fmt.Sprintf("the device %q is at %s", d.Name, d.DevicePath), remedy)
		}
	}
	if own < 0 {
		c.add(3, c.field("volumeMounts"), "nothing is mounted at "+toolsDir, "")
	}
}

func (c *checker) checkArgv() {
	fn := c.function()
	_, argv := splitArgs(fn)
	switch {
	case isWrapped(fn) && len(argv) > 0 && argv[0] == "":
		c.add(4, c.field("args"), `the program after "--" is empty`, "name it, or remove it and the image's ENTRYPOINT is used")
	case !isWrapped(fn) && len(fn.Command) > 0 && fn.Command[0] == "":
		c.add(4, c.field("command"), "the program is empty", "name it, or remove the command and the image's ENTRYPOINT is used")
	case len(argv) == 0:
		c.add(4, c.field("args"), `they do not end in "--" and the function's argv`, "")
	}
}
