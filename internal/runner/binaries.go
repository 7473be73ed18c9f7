package runner

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/process"
)

// binaries is the executable evaluator. It matches an image by its exact
// name, so a binary never stands in for a version that nobody listed.
type binaries struct {
	dir       string
	maxOutput int
	fromFile  map[string]string
	// paths maps images to binaries: those of the file, and of the FunctionConfigs.
	paths atomic.Pointer[map[string]string]
	turns chan struct{}
}

// outputSlack is how far past the limit a binary's output is still read, so that the error can name its size.
const outputSlack = 64 << 20

// A binariesFile is what --config holds.
type binariesFile struct {
	Functions []struct {
		Function string
		Images   []string
	}
}

func newBinaries(opts *options) (*binaries, error) {
	dir, err := filepath.Abs(opts.functionsDir)
	if err != nil {
		return nil, err
	}
	file, err := readBinariesFile(opts)
	if err != nil {
		return nil, fmt.Errorf("--config %s: %w", opts.config, err)
	}
	b := &binaries{
		dir:       dir,
		maxOutput: opts.maxMessage + outputSlack,
		fromFile:  map[string]string{},
		turns:     make(chan struct{}, 4*runtime.GOMAXPROCS(0)),
	}
	for _, entry := range slices.Backward(file.Functions) { // the first for an image wins
		for _, name := range entry.Images {
			b.fromFile[image.WithPrefix(name, opts.prefix)] = entry.Function
		}
	}
	b.update(nil)
	return b, nil
}

func readBinariesFile(opts *options) (binariesFile, error) {
	var file binariesFile
	text, err := os.ReadFile(opts.config)
	if opts.config == "" || (errors.Is(err, fs.ErrNotExist) && !opts.configRequired) {
		return file, nil
	}
	if err != nil {
		return file, err
	}
	err = yaml.Unmarshal(text, &file)
	return file, err
}

// update replaces the mappings that come from FunctionConfigs.
func (b *binaries) update(fromCluster map[string]string) {
	paths := maps.Clone(b.fromFile)
	maps.Copy(paths, fromCluster)
	b.paths.Store(&paths)
}

func (b *binaries) abs(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(b.dir, path)
}

// Find returns the binary for an image, if one is configured and present.
func (b *binaries) Find(ref image.Ref) (evaluator.Evaluator, bool) {
	path, ok := (*b.paths.Load())[ref.String()]
	return binary{binaries: b, path: b.abs(path)}, ok && isFile(b.abs(path))
}

// atPath returns the binary that a request's exec_path names.
func (b *binaries) atPath(execPath string) (evaluator.Evaluator, error) {
	path := b.abs(execPath)
	if !strings.HasPrefix(path, b.dir+string(filepath.Separator)) {
		return nil, status.Errorf(codes.InvalidArgument, "exec_path %q is not below --functions", execPath)
	}
	if !isFile(path) {
		return nil, evaluator.Errorf(evaluator.NotFound, "there is no binary at exec_path %q", execPath)
	}
	return binary{binaries: b, path: path}, nil
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// Tags lists the tags for which there are binaries.
func (b *binaries) Tags(_ context.Context, ref image.Ref, _ ...image.Credential) ([]string, error) {
	var tags []string
	for name := range *b.paths.Load() {
		if repository, tag, _ := image.Split(name); repository == ref.Repository() {
			tags = append(tags, tag)
		}
	}
	return tags, nil
}

// A binary is one of them.
type binary struct {
	*binaries
	path string
}

func (b binary) Evaluate(ctx context.Context, call evaluator.Call) (evaluator.Outcome, error) {
	select {
	case b.turns <- struct{}{}:
		defer func() { <-b.turns }()
	case <-ctx.Done():
		return evaluator.Outcome{}, ctx.Err()
	}
	return process.Command{Argv: []string{b.path}, Env: os.Environ(), MaxStdout: b.maxOutput}.Evaluate(ctx, call)
}
