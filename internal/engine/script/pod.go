package script

import (
	"cmp"
	"crypto/sha256"
	_ "embed" // This embeds the launchers and the installers.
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
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

var (
	//go:embed launcher.py
	pythonLauncher string
	//go:embed launcher.js
	nodeLauncher string
	//go:embed install.py
	pythonInstaller string
	//go:embed install.js
	nodeInstaller string
)

// An Environment is the part of a script that determines its pod.
type Environment struct {
	Runtime
	Dependencies string
}

// ID identifies an environment, including the version of its launcher. It is "" for the zero value.
func (e Environment) ID() string {
	if e.Name == "" {
		return ""
	}
	launcher := pythonLauncher
	if e.Name == node {
		launcher = nodeLauncher
	}
	return fmt.Sprintf("%s-%.6x", e.Name, sha256.Sum256([]byte(launcher+"\x00"+e.Dependencies)))
}

// Policy holds the operator's or the caller's settings for scripts' pods. None of it comes from a function config.
type Policy struct {
	// Images holds entries of the form [RUNTIME[:VERSION]=]IMAGE, which replace the stock images.
	Images []string
	// Secret names the Secret with the pip.conf or .npmrc for the package registry.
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

// Image returns the real image for a runtime, and whether it is the stock image. The most specific entry wins.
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

// Shape adds the launcher, and an installer for any dependencies, to the settings of an environment's pods.
func (p Policy) Shape(env Environment, settings podspec.Settings) (podspec.Settings, error) {
	settings.Entrypoint = []string{"python3", "-c", pythonLauncher}
	settings.Token = true
	installer := []string{"python3", "-c", pythonInstaller, "--only-binary=:all:"}
	check := checkRequirements
	if env.Name == node {
		settings.Entrypoint = []string{"node", "-e", nodeLauncher}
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
		installer = installer[:len(installer)-1] // The last argument is the one that forbids install scripts.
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

// addInstaller adds the init container that installs the dependencies. Only it sees the package registry's credentials.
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
		installer.Env = append(installer.Env,
			corev1.EnvVar{Name: "PIP_CONFIG_FILE", Value: "/package-registry/pip.conf"},
			corev1.EnvVar{Name: "NPM_CONFIG_USERCONFIG", Value: "/package-registry/.npmrc"},
		)
	}
	fn.VolumeMounts = append(fn.VolumeMounts,
		corev1.VolumeMount{Name: podspec.DependenciesVolume, MountPath: "/dependencies", ReadOnly: true})
	pod.Spec.InitContainers = append(pod.Spec.InitContainers, installer)
}

// ShownArgv returns an argv for people to read, with a script runtime's launcher left out.
func ShownArgv(argv []string) []string {
	if len(argv) == 3 && (argv[2] == pythonLauncher || argv[2] == nodeLauncher) {
		return []string{argv[0], argv[1], "<fnrunner's script runtime>"}
	}
	return argv
}

func mayRunCode(dependency string) error {
	return problem.Errorf(problem.InstallScripts,
		"%q could run code while it is installed, beside the registry's credentials", dependency)
}

// requirement matches a pip requirement that names a package, with any extras, versions, markers and hashes.
// It does not match options, URLs or paths, which can bypass --only-binary.
var requirement = regexp.MustCompile(
	`^([A-Za-z0-9][\w.-]*\s*(\[[\w\s,.-]*\])?[\s(]*([<>=!~]=?=?\s*[\w.*+!-]+[\s,)]*)*(;[\w\s"'<>=!~.()*-]*)?)?(\s*--hash=\w+:\w+)*$`,
)

var requirementComment = regexp.MustCompile(`(^|\s)#.*`)

// checkRequirements refuses a requirements.txt that could make pip run code.
func checkRequirements(text string) error {
	for line := range strings.Lines(strings.NewReplacer("\\\r\n", " ", "\\\n", " ").Replace(text)) {
		line = strings.TrimSpace(requirementComment.ReplaceAllString(line, ""))
		if !requirement.MatchString(line) {
			return mayRunCode(line)
		}
	}
	return nil
}

// checkPackage refuses a package.json that could make npm run code.
func checkPackage(text string) error {
	var file map[string]any // A struct would also take keys in another letter case, which npm does not.
	if err := json.Unmarshal([]byte(text), &file); err != nil {
		return fmt.Errorf("the dependencies are not a package.json: %w", err)
	}
	keys := []string{"dependencies", "optionalDependencies", "peerDependencies", "overrides"}
	if file["overrides"] != nil { // An override may refer to any dependency, as $NAME.
		keys = append(keys, "devDependencies")
	}
	for _, key := range keys {
		if err := checkSources(key, file[key]); err != nil {
			return err
		}
	}
	return nil
}

// checkSources refuses a source other than the registry, at any depth of a package.json's value.
// npm builds what it takes from git or a directory, whatever --ignore-scripts says.
func checkSources(name string, value any) error {
	switch wanted := value.(type) {
	case map[string]any:
		for name, inner := range wanted {
			if err := checkSources(name, inner); err != nil {
				return err
			}
		}
	case string:
		if !strings.HasPrefix(wanted, "npm:") && (strings.ContainsAny(wanted, "/:") || strings.HasPrefix(wanted, ".")) {
			return mayRunCode(name + "@" + wanted)
		}
	case nil:
	default:
		return fmt.Errorf("the dependencies are not a package.json: %q must be an object or a string", name)
	}
	return nil
}
