package script

import (
	"cmp"
	"crypto/sha256"
	_ "embed" // the harnesses
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/expansion"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

var (
	//go:embed harness.py
	pythonHarness string
	//go:embed harness.js
	nodeHarness string
	//go:embed install.py
	pythonInstaller string
	//go:embed install.js
	nodeInstaller string
)

// An Environment is all of a script that shapes its pod.
type Environment struct {
	Runtime
	Dependencies string
}

// ID tells environments apart, and also the releases' harnesses. It is "" for the zero value.
func (e Environment) ID() string {
	if e.Name == "" {
		return ""
	}
	harness := pythonHarness
	if e.Name == node {
		harness = nodeHarness
	}
	return fmt.Sprintf("%s-%.6x", e.Name, sha256.Sum256([]byte(harness+"\x00"+e.Dependencies)))
}

// Policy is the operator's or the caller's say about scripts' pods. None of it comes from a function config.
type Policy struct {
	// Images holds [RUNTIME[:VERSION]=]IMAGE, in place of the stock images.
	Images []string
	// Secret has the pip.conf or .npmrc for the package registry.
	Secret string
	// InstallScripts lets packages run their own code while they are installed.
	InstallScripts bool
	// RefusesDependencies is set for a chart's own scripts, since installing needs the network.
	RefusesDependencies bool
}

// Check reports a bad entry of Images.
func (p Policy) Check() error {
	for _, entry := range p.Images {
		if runtime, ref, keyed := strings.Cut(entry, "="); keyed {
			if _, err := ParseRuntime(runtime); err != nil {
				return err
			}
			entry = ref
		}
		if _, err := image.Parse(entry); err != nil {
			return err
		}
	}
	return nil
}

// Image returns the real image for a runtime, and whether that is our own choice.
func (p Policy) Image(r Runtime) (name string, isStock bool) {
	for _, key := range []string{r.String() + "=", r.Name + "=", ""} {
		for _, entry := range slices.Backward(p.Images) {
			if ref, ok := strings.CutPrefix(entry, key); ok && !strings.Contains(ref, "=") {
				return ref, false
			}
		}
	}
	stockVersions := map[string]string{python: "3.13", node: "22"}
	return fmt.Sprintf("docker.io/library/%s:%s-slim", r.Name, cmp.Or(r.Version, stockVersions[r.Name])), true
}

// Shape returns the settings for an environment's pods.
func (p Policy) Shape(env Environment, settings podspec.Settings) (podspec.Settings, error) {
	settings.Entrypoint = []string{"python3", "-c", pythonHarness}
	settings.Token = true
	installer := []string{"python3", "-c", pythonInstaller, "--only-binary=:all:"}
	check := checkRequirements
	if env.Name == node {
		settings.Entrypoint = []string{"node", "-e", nodeHarness}
		installer = []string{"node", "-e", nodeInstaller, "--", "--ignore-scripts"}
		check = checkPackage
	}
	if env.Dependencies == "" {
		return settings, nil
	}
	if p.RefusesDependencies {
		return settings, errors.New("a chart's pipeline has no network, so its scripts can have no dependencies; build an image")
	}
	if p.InstallScripts {
		installer = installer[:len(installer)-1]
	} else if err := check(env.Dependencies); err != nil {
		return settings, err
	}
	edit := settings.Edit
	settings.Edit = func(pod *corev1.Pod) {
		if edit != nil {
			edit(pod)
		}
		p.addInstaller(pod, installer, env.Dependencies)
	}
	return settings, nil
}

// addInstaller adds the one container that sees the package registry's credentials.
func (p Policy) addInstaller(pod *corev1.Pod, argv []string, dependencies string) {
	fn := templating.Function(pod)
	installer := corev1.Container{
		Name:            "install-dependencies",
		Image:           fn.Image,
		ImagePullPolicy: fn.ImagePullPolicy,
		Command:         expansion.EscapeAll(argv),
		WorkingDir:      "/tmp",
		Env: []corev1.EnvVar{
			{Name: "DEPENDENCIES", Value: base64.StdEncoding.EncodeToString([]byte(dependencies))},
			{Name: "HOME", Value: "/tmp"},
		},
		Resources:                *fn.Resources.DeepCopy(),
		SecurityContext:          fn.SecurityContext.DeepCopy(),
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
	mount := func(name, path string, source corev1.VolumeSource) {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
		installer.VolumeMounts = append(installer.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: path})
	}
	mount(podspec.DependenciesVolume, "/dependencies", corev1.VolumeSource{EmptyDir: new(corev1.EmptyDirVolumeSource)})
	mount("fnrunner-install", "/tmp", corev1.VolumeSource{EmptyDir: new(corev1.EmptyDirVolumeSource)})
	if p.Secret != "" {
		mount("fnrunner-package-registry", "/package-registry",
			corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: p.Secret}})
		installer.Env = append(
			installer.Env,
			corev1.EnvVar{
				Name:  "PIP_CONFIG_FILE",
				Value: "/package-registry/pip.conf",
			},
			corev1.EnvVar{Name: "NPM_CONFIG_USERCONFIG", Value: "/package-registry/.npmrc"},
		)
	}
	fn.VolumeMounts = append(fn.VolumeMounts,
		corev1.VolumeMount{Name: podspec.DependenciesVolume, MountPath: "/dependencies", ReadOnly: true})
	pod.Spec.InitContainers = append(pod.Spec.InitContainers, installer)
}

const runsCode = "%q could run code while it is installed, beside the registry's credentials; " +
	"name a package of the registry, or allow it with --allow-install-scripts"

// A requirement by name, with extras, versions, markers and hashes. Options, URLs and paths get round --only-binary.
var requirement = regexp.MustCompile(
	`^([A-Za-z0-9][\w.-]*\s*(\[[\w\s,.-]*\])?[\s(]*([<>=!~]=?=?\s*[\w.*+!-]+[\s,)]*)*(;[\w\s"'<>=!~.()*-]*)?)?(\s*--hash=\w+:\w+)*$`,
)

var requirementComment = regexp.MustCompile(`(^|\s)#.*`)

func checkRequirements(text string) error {
	for line := range strings.Lines(strings.NewReplacer("\\\r\n", " ", "\\\n", " ").Replace(text)) {
		line = strings.TrimSpace(requirementComment.ReplaceAllString(line, ""))
		if !requirement.MatchString(line) {
			return fmt.Errorf(runsCode, line)
		}
	}
	return nil
}

func checkPackage(text string) error {
	var file struct{ Dependencies, OptionalDependencies, PeerDependencies map[string]string }
	if err := json.Unmarshal([]byte(text), &file); err != nil {
		return fmt.Errorf("the dependencies are no package.json: %w", err)
	}
	for _, group := range []map[string]string{file.Dependencies, file.OptionalDependencies, file.PeerDependencies} {
		for name, wanted := range group {
			// npm builds what it takes from git or a directory, whatever --ignore-scripts says.
			if !strings.HasPrefix(wanted, "npm:") && (strings.ContainsAny(wanted, "/:") || strings.HasPrefix(wanted, ".")) {
				return fmt.Errorf(runsCode, name+"@"+wanted)
			}
		}
	}
	return nil
}

// ShownArgv returns an argv for people to read, with a script runtime's harness left out.
func ShownArgv(argv []string) []string {
	if len(argv) == 3 && (argv[2] == pythonHarness || argv[2] == nodeHarness) {
		return []string{argv[0], argv[1], "<fnrunner's script runtime>"}
	}
	return argv
}
