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
	// fromFile maps images to the binaries that --config names for them.
	fromFile map[string]string
	// slots is a semaphore that bounds the running processes.
	slots chan struct{}
}

// A binariesFile is the content of --config.
type binariesFile struct {
	Functions []struct {
		Function string
		Images   []string
	}
}

func newBinaries(opts *options) (*binaries, error) {
	if !opts.useExec {
		return &binaries{isDisabled: true}, nil
	}
	dir, err := filepath.Abs(opts.functionsDir)
	if err != nil {
		return nil, err
	}
	file, err := readBinariesFile(opts)
	if err != nil {
		return nil, fmt.Errorf("--config %s: %w", opts.binariesFile, err)
	}
	b := &binaries{
		dir:       dir,
		maxOutput: opts.maxMessage + outputSlack,
		fromFile:  map[string]string{},
		slots:     make(chan struct{}, 4*runtime.GOMAXPROCS(0)),
	}
	for _, entry := range slices.Backward(file.Functions) { // The first entry for an image wins.
		for _, name := range entry.Images {
			b.fromFile[image.WithPrefix(name, opts.prefix)] = entry.Function
		}
	}
	return b, nil
}

// readBinariesFile accepts a missing file unless --config was given.
func readBinariesFile(opts *options) (binariesFile, error) {
	var file binariesFile
	text, err := os.ReadFile(opts.binariesFile)
	if opts.binariesFile == "" || (errors.Is(err, fs.ErrNotExist) && !opts.binariesFileGiven) {
		return file, nil
	}
	if err != nil {
		return file, err
	}
	err = yaml.Unmarshal(text, &file)
	return file, err
}

// at returns the binary at a path, which is absolute or relative to --functions.
func (b *binaries) at(path string) binary {
	if !filepath.IsAbs(path) {
		path = filepath.Join(b.dir, path)
	}
	return binary{limits: b, path: filepath.Clean(path)}
}

// forExecPath returns the binary that a request's exec_path names. It must be below --functions.
func (b *binaries) forExecPath(execPath string) (binary, error) {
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

// index combines the paths from --config with those from FunctionConfigs, which win.
func (b *binaries) index(fromCluster map[string]string) binaryIndex {
	if b.isDisabled {
		return nil
	}
	paths := maps.Clone(b.fromFile)
	maps.Copy(paths, fromCluster)
	index := binaryIndex{}
	for name, path := range paths {
		index[name] = b.at(path)
	}
	return index
}

// A binaryIndex maps exact image names to binaries, so a binary never runs for a version that nobody listed.
type binaryIndex map[string]binary

// find returns an image's binary, if one is configured and its file exists.
func (index binaryIndex) find(name string) (binary, bool) {
	found, ok := index[name]
	return found, ok && isFile(found.path)
}

// Tags implements image.TagLister. It lists the tags for which binaries are configured.
func (index binaryIndex) Tags(_ context.Context, ref image.Ref, _ ...image.Credential) ([]string, error) {
	var tags []string
	for name := range index {
		if repository, tag, _ := image.Split(name); repository == ref.Repository() {
			tags = append(tags, tag)
		}
	}
	return tags, nil
}

// A binary is an evaluator.Evaluator that runs one executable file.
type binary struct {
	limits *binaries
	path   string
}

func (b binary) Evaluate(ctx context.Context, call evaluator.Call) (evaluator.Outcome, error) {
	select {
	case b.limits.slots <- struct{}{}:
		defer func() { <-b.limits.slots }()
	case <-ctx.Done():
		return evaluator.Outcome{}, ctx.Err()
	}
	return process.Command{Argv: []string{b.path}, Env: os.Environ(), MaxStdout: b.limits.maxOutput}.Evaluate(ctx, call)
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
