package runner

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/process"
)

// outputSlack is how far past the size limit a binary's output is still read, so that the error can give its size.
const outputSlack = 64 << 20

// binaries runs functions as processes in the runner's own container. Porch calls this the exec runtime.
type binaries struct {
	isDisabled bool
	// dir is --functions, as an absolute path.
	dir       string
	maxOutput int
	// rules map images to binaries. The first that matches wins.
	rules []binaryRule
	// slots bounds the running processes.
	slots *semaphore.Weighted
}

func newBinaries(opts *options) (binaries, error) {
	if !opts.useExec {
		return binaries{isDisabled: true}, nil
	}
	rules, err := readBinaryRules(opts)
	if err != nil {
		return binaries{}, fmt.Errorf("--config %s: %w", opts.binariesFile, err)
	}
	dir, err := filepath.Abs(opts.functionsDir)
	slots := semaphore.NewWeighted(4 * int64(runtime.GOMAXPROCS(0)))
	return binaries{dir: dir, maxOutput: opts.maxMessage + outputSlack, rules: rules, slots: slots}, err
}

// readBinaryRules reads --config. It accepts a missing file unless that flag was given.
func readBinaryRules(opts *options) ([]binaryRule, error) {
	text, err := os.ReadFile(opts.binariesFile)
	if opts.binariesFile == "" || (errors.Is(err, fs.ErrNotExist) && !opts.binariesFileGiven) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var file struct {
		Functions []struct {
			Function string
			Images   []string
		}
	}
	if err := yaml.Unmarshal(text, &file); err != nil {
		return nil, err
	}
	var rules []binaryRule
	for _, entry := range file.Functions {
		for _, name := range entry.Images {
			rules = append(rules, binaryRule{image: image.WithPrefix(name, opts.prefix), path: entry.Function})
		}
	}
	return rules, nil
}

// at returns the binary at a path, which is absolute or relative to --functions.
func (b binaries) at(path string) binary {
	if !filepath.IsAbs(path) {
		path = filepath.Join(b.dir, path)
	}
	return binary{limits: b, path: filepath.Clean(path)}
}

// forExecPath returns the binary that a request's exec_path names. It must be below --functions.
func (b binaries) forExecPath(execPath string) (binary, error) {
	if b.isDisabled {
		return binary{}, evaluator.Errorf(evaluator.NotFound, "no evaluator is enabled for exec_path %q", execPath)
	}
	found := b.at(execPath)
	if !strings.HasPrefix(found.path, b.dir+string(filepath.Separator)) {
		return binary{}, status.Errorf(codes.InvalidArgument, "exec_path %q is not below --functions", execPath)
	}
	if !isFile(found.path) {
		return binary{}, evaluator.Errorf(evaluator.NotFound, "there is no binary at exec_path %q", execPath)
	}
	return found, nil
}

// A binaryRule says that a binary runs in place of an image.
type binaryRule struct {
	// image is an exact name, or a repository with a semver range as its tag.
	image string
	path  string
}

// matches reports whether the rule lists an image. A range never matches a name that has a digest.
func (r binaryRule) matches(name string) bool {
	if r.image == name {
		return true
	}
	ownRepository, pattern, _ := image.Split(r.image)
	repository, tag, digest := image.Split(name)
	return repository == ownRepository && digest == "" && image.IsRange(pattern) && image.TagMatches(pattern, tag)
}

// find returns an image's binary, if one is configured and its file exists.
func (b binaries) find(name string) (binary, bool) {
	for _, rule := range b.rules {
		if rule.matches(name) {
			found := b.at(rule.path)
			return found, isFile(found.path)
		}
	}
	return binary{}, false
}

// Tags implements image.TagLister. It lists the tags for which binaries are configured.
func (b binaries) Tags(_ context.Context, ref image.Ref, _ ...image.Credential) ([]string, error) {
	var tags []string
	for _, rule := range b.rules {
		if repository, tag, _ := image.Split(rule.image); repository == ref.Repository() {
			tags = append(tags, tag)
		}
	}
	return tags, nil
}

// A binary is an evaluator.Evaluator that runs one executable file.
type binary struct {
	limits binaries
	path   string
}

func (b binary) Evaluate(ctx context.Context, call evaluator.Call) (evaluator.Outcome, error) {
	if err := b.limits.slots.Acquire(ctx, 1); err != nil {
		return evaluator.Outcome{}, err
	}
	defer b.limits.slots.Release(1)
	return process.Command{Argv: []string{b.path}, Env: os.Environ(), MaxStdout: b.limits.maxOutput}.Evaluate(ctx, call)
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
