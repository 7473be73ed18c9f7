//go:build unix

package shim

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
)

func writeProgram(t *testing.T, name, content string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(name), 0o755))
	check(t, os.WriteFile(name, []byte(content), 0o755))
}

func namesIn(t *testing.T, dir string) (names []string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	check(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func TestInstallAddsAndRemovesTheHelmShim(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "bin")
	check(t, Install(dir, map[string]string{"FNRUNNER_NAMESPACE": "first"}, true))
	equal(t, namesIn(t, dir), []string{"docker", "fnrunner-shim.json", "helm", "helm.fnrunner", "nerdctl", "podman"})

	settings := map[string]string{"FNRUNNER_PROFILE": "M"}
	check(t, Install(dir, settings, false))
	equal(t, namesIn(t, dir), []string{"docker", "fnrunner-shim.json", "nerdctl", "podman"})
	saved, err := readSettings(filepath.Join(dir, settingsName))
	check(t, err)
	equal(t, saved, settings)

	docker, err := os.Lstat(filepath.Join(dir, "docker"))
	check(t, err)
	podman, err := os.Lstat(filepath.Join(dir, "podman"))
	check(t, err)
	equal(t, docker.Mode().IsRegular() && docker.Mode()&0o100 != 0, true)
	equal(t, os.SameFile(docker, podman), true)
}

func TestInstallLeavesOtherProgramsAlone(t *testing.T) {
	for name, c := range map[string]struct {
		program  string
		withHelm bool
		wantErr  string
	}{
		"podman": {program: "podman", wantErr: "DIR has a podman that is not fnrunner's; choose another directory"},
		"helm, with a shim": {
			program: "helm", withHelm: true,
			wantErr: "DIR has the real helm; choose a directory that comes before it on PATH",
		},
		"helm, with no shim":   {program: "helm", wantErr: "<nil>"},
		"an unrelated program": {program: "kpt", wantErr: "<nil>"},
	} {
		t.Run(name, func(t *testing.T) {
			// An earlier Install has left its files, and the user has since put the real program there.
			dir := t.TempDir()
			check(t, writeSettings(dir, nil))
			check(t, markHelm(dir))
			program := filepath.Join(dir, c.program)
			writeProgram(t, program, "the real one")

			equal(t, strings.ReplaceAll(fmt.Sprint(Install(dir, nil, c.withHelm)), dir, "DIR"), c.wantErr)
			content, err := os.ReadFile(program)
			check(t, err)
			equal(t, string(content), "the real one")
		})
	}
}

func TestSettingsWithCredentialsArePrivate(t *testing.T) {
	for variable, isPrivate := range map[string]bool{"FNRUNNER_TOKEN": true, "FNRUNNER_PASSWORD": true, "FNRUNNER_CONTEXT": false} {
		t.Run(variable, func(t *testing.T) {
			defer syscall.Umask(syscall.Umask(0o022))
			dir := t.TempDir()
			check(t, writeSettings(dir, map[string]string{variable: "value"}))
			info, err := os.Stat(filepath.Join(dir, settingsName))
			check(t, err)
			equal(t, info.Mode().Perm()&0o077 == 0, isPrivate)
		})
	}
}

func TestABadSettingsFileIsAnError(t *testing.T) {
	for content, want := range map[string]string{
		`{"version": 2}`: "its version is 2, not 1",
		`{`:              "unexpected end of JSON input",
	} {
		t.Run(want, func(t *testing.T) {
			name := filepath.Join(t.TempDir(), settingsName)
			writeProgram(t, name, content)
			_, err := readSettings(name)
			equal(t, fmt.Sprint(err), name+": "+want+"; run `kubectl fnrunner shim --install` again")
		})
	}
}

func TestNextHelmSkipsEveryShim(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	self, err := os.Executable()
	check(t, err)
	for _, name := range []string{"relative/helm", "marked/helm", "real/helm"} {
		writeProgram(t, name, "#!/bin/sh\n")
	}
	check(t, markHelm("marked"))
	for name, target := range map[string]string{"to-marked": dir + "/marked/helm", "to-self": self} {
		check(t, os.Mkdir(name, 0o755))
		check(t, os.Symlink(target, name+"/helm"))
	}
	shims := strings.ReplaceAll("relative:DIR/absent:DIR/marked:DIR/to-marked:DIR/to-self", "DIR", dir)

	t.Setenv("PATH", shims+":"+dir+"/real")
	t.Setenv(startedVariable, "")
	for _, verb := range []string{"template", "pull"} {
		program, err := NextHelm([]string{verb})
		check(t, err)
		equal(t, program, dir+"/real/helm")
	}

	// The same call has come back, so that program is a wrapper.
	_, err = NextHelm([]string{"template"})
	equal(t, fmt.Sprint(err), "this helm is fnrunner's shim, and there is no other on PATH; install Helm")
}

func TestNextHelmEndsALoopOfWrappers(t *testing.T) {
	dir := t.TempDir()
	writeProgram(t, dir+"/helm", "#!/bin/sh\n")
	t.Setenv("PATH", dir)
	t.Setenv(startedVariable, "")
	var args []string
	for range maxNestedHelms {
		args = append(args, "--added")
		_, err := NextHelm(args)
		check(t, err)
	}
	_, err := NextHelm(nil)
	equal(t, fmt.Sprint(err), "the next helm on PATH keeps calling fnrunner's shim; put the real Helm before it")
}

func TestAShimGivesHelmTheUsersVariablesBack(t *testing.T) {
	t.Setenv("HELM_DRIVER", "configmap")
	t.Setenv("HELM_REGISTRY_CONFIG", "")
	for range 2 { // A script may run the shim command again.
		settings := map[string]string{}
		blockHelm(settings, "file")
		for name, value := range settings {
			t.Setenv(name, value)
		}
	}
	equal(t, os.Getenv("HELM_DRIVER"), filepath.Join("file", blockMessage))
	equal(t, os.Getenv("HELM_REGISTRY_CONFIG"), filepath.Join("file", blockMessage))
	check(t, unblockHelm())
	equal(t, os.Getenv("HELM_DRIVER"), "configmap")
	_, isSet := os.LookupEnv("HELM_REGISTRY_CONFIG")
	equal(t, isSet, false)
}

func TestHelmPluginsDir(t *testing.T) {
	inHome := "/home/.local/share/helm/plugins"
	if runtime.GOOS == "darwin" {
		inHome = "/home/Library/helm/plugins"
	}
	for name, c := range map[string]struct{ plugins, helmData, xdgData, want string }{
		"HELM_PLUGINS":   {plugins: "/first:/second", helmData: "/helm", xdgData: "/xdg", want: "/first"},
		"HELM_DATA_HOME": {helmData: "/helm", xdgData: "/xdg", want: "/helm/plugins"},
		"XDG_DATA_HOME":  {xdgData: "/xdg", want: "/xdg/helm/plugins"},
		"HOME":           {want: inHome},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("HELM_PLUGINS", c.plugins)
			t.Setenv("HELM_DATA_HOME", c.helmData)
			t.Setenv("XDG_DATA_HOME", c.xdgData)
			t.Setenv("HOME", "/home")
			dir, err := helmPluginsDir()
			check(t, err)
			equal(t, dir, c.want)
		})
	}
}
