package payload

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/version"
)

// build compiles programs for Linux, and returns the directory that holds each as ARCH/PROGRAM.
// That directory is in the user's cache, so each program is built once.
func (s Source) build(ctx context.Context, architectures []string, programs ...string) (string, error) {
	info, ok := debug.ReadBuildInfo()
	if !ok || info.Main.Sum == "" {
		return "", errors.New("its source is not known; install it with krew, `make install` or `go install`")
	}
	module := info.Main.Path + "@" + info.Main.Version
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "fnrunner", "builds", info.Main.Version)
	for _, architecture := range architectures {
		for _, program := range programs {
			target := filepath.Join(dir, architecture, program)
			if _, err := os.Stat(target); err == nil {
				continue
			}
			fmt.Fprintf(s.Progress, "Building %s %s for linux/%s with your Go, once\n", program, info.Main.Version, architecture)
			if err := buildProgram(ctx, module, program, architecture, target); err != nil {
				return "", fmt.Errorf("building %s from %s failed: %w", program, module, err)
			}
		}
	}
	return dir, nil
}

func buildProgram(ctx context.Context, module, program, architecture, target string) error {
	answer, err := runGo(ctx, os.TempDir(), architecture, "mod", "download", "-json", module)
	if err != nil {
		return err
	}
	var source struct{ Dir string }
	if err := json.Unmarshal(answer, &source); err != nil {
		return err
	}
	// Build under a temporary name, since several commands may build at once.
	unfinished := fmt.Sprintf("%s.%d", target, os.Getpid())
	defer os.Remove(unfinished)
	path, _, _ := strings.Cut(module, "@")
	link := "-ldflags=-s -w -X " + path + "/internal/version.Version=" + version.Version
	if _, err := runGo(ctx, source.Dir, architecture, "build", "-trimpath", "-buildvcs=false", "-mod=readonly", link,
		"-o", unfinished, "./cmd/"+program); err != nil {
		return err
	}
	return os.Rename(unfinished, target)
}

func runGo(ctx context.Context, dir, architecture string, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "GOOS=linux", "GOARCH="+architecture, "CGO_ENABLED=0", "GOWORK=off")
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, fmt.Errorf("go %s: %s", args[0], bytes.TrimSpace(slices.Concat(exit.Stderr, out)))
	}
	return out, err
}
