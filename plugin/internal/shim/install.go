package shim

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/atomicwrite"
	"github.com/kubectl-fnrunner/fnrunner/internal/limitio"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/payload"
)

const (
	settingsName    = "fnrunner-shim.json"
	settingsVersion = 1

	ownModule      = "github.com/kubectl-fnrunner/fnrunner"
	maxProgramSize = 512 << 20
)

// A settingsFile holds the flags that Install saves beside the shims.
type settingsFile struct {
	Version int `json:"version"`
	// Settings holds FNRUNNER_* variables, which the real environment overrides.
	Settings map[string]string `json:"settings"`
}

func programName(name string) string {
	if runtime.GOOS == "windows" {
		return name + ".exe"
	}
	return name
}

// Install puts the shims and their settings into a directory. The shims are copies of this program, so the directory
// also works when it is mounted into another container. Install never replaces a program that is not fnrunner.
func Install(dir string, settings map[string]string, withHelm bool) error {
	for _, name := range runtimes {
		if isForeign(filepath.Join(dir, programName(name))) {
			return fmt.Errorf("%s has a %s that is not fnrunner's; choose another directory", dir, name)
		}
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	if err := prepareHelm(dir, withHelm); err != nil {
		return err
	}
	if err := writeSettings(dir, settings); err != nil {
		return err
	}
	names := shimNames(withHelm)
	for i, name := range names {
		// The other shims are hard links to the first, if the file system allows that.
		link := func(temp string) error { return os.Link(filepath.Join(dir, programName(names[0])), temp) }
		if i > 0 && replace(filepath.Join(dir, programName(name)), link) == nil {
			continue
		}
		if err := installSelf(dir, name); err != nil {
			return err
		}
	}
	return nil
}

// Installed returns the settings that an earlier Install saved in a directory, and whether it added a helm shim.
// A settings file that cannot be read counts as empty, because its error tells the user to install again.
func Installed(dir string) (settings map[string]string, withHelm bool) {
	settings, _ = readSettings(filepath.Join(dir, settingsName))
	return settings, isMarked(dir)
}

// isForeign reports whether something exists at the path that is not known to be a build of fnrunner.
func isForeign(program string) bool {
	if _, err := os.Lstat(program); errors.Is(err, fs.ErrNotExist) {
		return false
	}
	content, err := limitio.ReadRegularFile(program, maxProgramSize)
	return err != nil || !buildInfo(content).hasMainPackage(ownModule)
}

func writeSettings(dir string, settings map[string]string) error {
	text, err := json.MarshalIndent(settingsFile{Version: settingsVersion, Settings: settings}, "", "  ")
	if err != nil {
		return err
	}
	mode := fs.FileMode(0o644)
	if settings["FNRUNNER_TOKEN"] != "" || settings["FNRUNNER_PASSWORD"] != "" {
		mode = 0o600
	}
	return installFile(filepath.Join(dir, settingsName), strings.NewReader(string(text)+"\n"), mode)
}

// installSelf copies this program into a directory, under a name. It adds the wrapper archives, which the copy needs in
// a cluster that has no webhook.
func installSelf(dir, name string) error {
	self, selfErr := os.Executable()
	wrappers, err := payload.WrapperFiles()
	if err := errors.Join(selfErr, err); err != nil {
		return err
	}
	for file, content := range wrappers {
		if err := installFile(filepath.Join(dir, file), bytes.NewReader(content), 0o644); err != nil {
			return err
		}
	}
	program, err := os.Open(self)
	if err != nil {
		return err
	}
	defer program.Close()
	return installFile(filepath.Join(dir, programName(name)), program, 0o755)
}

func installFile(target string, content io.Reader, mode fs.FileMode) error {
	return replace(target, func(temp string) error {
		file, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, content)
		return errors.Join(err, file.Close())
	})
}

// replace lets write create a temporary file, and renames that to target. This works even if target is a running program.
func replace(target string, write func(temp string) error) error {
	temp := fmt.Sprintf("%s.%d.tmp", target, os.Getpid())
	defer os.Remove(temp)
	if err := write(temp); err != nil {
		return err
	}
	return atomicwrite.Rename(temp, target)
}

// Recorded returns the settings that Install left beside this program, or nil if this is not an installed shim.
func Recorded() (map[string]string, error) {
	dir, err := payload.ProgramDir()
	if err != nil {
		return nil, err
	}
	return readSettings(filepath.Join(dir, settingsName))
}

func readSettings(name string) (map[string]string, error) {
	text, err := os.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var file settingsFile
	if err == nil {
		err = json.Unmarshal(text, &file)
	}
	if err == nil && file.Version != settingsVersion {
		err = fmt.Errorf("its version is %d, not %d", file.Version, settingsVersion)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w; run `kubectl fnrunner shim --install` again", name, err)
	}
	if file.Settings == nil {
		return map[string]string{}, nil
	}
	return file.Settings, nil
}
