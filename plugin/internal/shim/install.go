package shim

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/atomicwrite"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/payload"
)

const (
	recordName    = "fnrunner-shim.json"
	recordVersion = 1
)

// A record is what Install leaves beside the stand-ins.
type record struct {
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

// Install puts the stand-ins into a directory. They are copies, so that the
// directory works by itself, in another container too.
func Install(dir string, settings map[string]string, withHelm bool) error {
	self, err := os.Executable()
	if err := errors.Join(err, os.MkdirAll(dir, 0o777)); err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Join(dir, recordName)); err != nil {
		for _, name := range runtimes {
			if _, err := os.Lstat(filepath.Join(dir, programName(name))); err == nil {
				return fmt.Errorf("%s has a %s that is not fnrunner's; choose another directory", dir, name)
			}
		}
	}
	if err := prepareHelm(dir, withHelm); err != nil {
		return err
	}
	text, err := json.MarshalIndent(record{Version: recordVersion, Settings: settings}, "", "  ")
	if err != nil {
		return err
	}
	mode := fs.FileMode(0o644)
	if settings["FNRUNNER_TOKEN"]+settings["FNRUNNER_PASSWORD"] != "" {
		mode = 0o600
	}
	err = replace(
		filepath.Join(dir, recordName),
		func(temp string) error { return os.WriteFile(temp, append(text, '\n'), mode) },
	)
	if err != nil {
		return err
	}
	if err := copyWrappers(dir); err != nil {
		return err
	}
	for i, name := range standIns(withHelm) {
		target := filepath.Join(dir, programName(name))
		err := replace(target, func(temp string) error {
			if i > 0 && os.Link(self, temp) == nil {
				return nil
			}
			return copyProgram(self, temp)
		})
		self = target
		if err != nil {
			return err
		}
	}
	return nil
}

// copyWrappers lets a copy of the program in a directory do without a webhook.
func copyWrappers(dir string) error {
	files, err := payload.WrapperFiles()
	if err != nil {
		return err
	}
	for name, content := range files {
		if err := replace(filepath.Join(dir, name), func(temp string) error { return os.WriteFile(temp, content, 0o644) }); err != nil {
			return err
		}
	}
	return nil
}

// replace works on a program that is running, too.
func replace(target string, write func(temp string) error) error {
	temp := fmt.Sprintf("%s.%d.tmp", target, os.Getpid())
	defer os.Remove(temp)
	if err := write(temp); err != nil {
		return err
	}
	return atomicwrite.Rename(temp, target)
}

func copyProgram(from, to string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Close())
}

// Recorded returns the settings that Install left beside this program, if any.
func Recorded() (map[string]string, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	name := filepath.Join(filepath.Dir(self), recordName)
	text, err := os.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, badRecord(name, err)
	}
	var r record
	if err := json.Unmarshal(text, &r); err != nil {
		return nil, badRecord(name, err)
	}
	if r.Version != recordVersion {
		return nil, badRecord(name, fmt.Errorf("its version is %d, not %d", r.Version, recordVersion))
	}
	return r.Settings, nil
}

func badRecord(name string, err error) error {
	return fmt.Errorf("%s: %w; run `kubectl fnrunner shim --install` again", name, err)
}
