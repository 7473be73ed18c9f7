package shim

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

// HelmPluginName is what Helm 4's --post-renderer takes, and what Helm sets HELM_PLUGIN_NAME to.
const HelmPluginName = "fnrunner"

const helmPluginManifest = `apiVersion: v1
name: ` + HelmPluginName + `
version: 1.0.0
type: postrenderer/v1
runtime: subprocess
runtimeConfig:
  platformCommand:
  - command: ${HELM_PLUGIN_DIR}/%s
    args: [post-render]
`

// InstallHelmPlugin installs the post-renderer plugin for Helm 4, and returns its directory. The directory holds a copy
// of this program, so it also works when it is mounted into another container.
func InstallHelmPlugin() (string, error) {
	plugins, err := helmPluginsDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(plugins, HelmPluginName)
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return "", err
	}
	const program = "kubectl-fnrunner"
	if err := installSelf(dir, program); err != nil {
		return "", err
	}
	manifest := fmt.Sprintf(helmPluginManifest, programName(program))
	return dir, installFile(filepath.Join(dir, "plugin.yaml"), strings.NewReader(manifest), 0o644)
}

// helmPluginsDir computes what `helm env HELM_PLUGINS` would print, because Helm may not be installed yet.
func helmPluginsDir() (string, error) {
	if dirs := filepath.SplitList(os.Getenv("HELM_PLUGINS")); len(dirs) > 0 {
		return dirs[0], nil
	}
	if home := os.Getenv("HELM_DATA_HOME"); home != "" {
		return filepath.Join(home, "plugins"), nil
	}
	if home := os.Getenv("XDG_DATA_HOME"); home != "" {
		return filepath.Join(home, "helm", "plugins"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("%w; set HELM_PLUGINS", err)
	}
	switch runtime.GOOS {
	case "windows":
		return filepath.Join(os.Getenv("APPDATA"), "helm", "plugins"), nil
	case "darwin":
		return filepath.Join(home, "Library", "helm", "plugins"), nil
	}
	return filepath.Join(home, ".local", "share", "helm", "plugins"), nil
}

// IsHelmPlugin reports whether Helm 4 has started this program as its post-renderer.
func IsHelmPlugin() bool { return os.Getenv("HELM_PLUGIN_NAME") == HelmPluginName }
