package helm

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
)

const (
	pipelineDir = "pipeline"
	// maxUnpacked is Helm's own limit on a chart's archive.
	maxUnpacked = 100 << 20
)

// pullFlags are the flags that say where a remote chart is and how to fetch it. They are passed on to `helm pull`.
var pullFlags = strings.Fields(`ca-file cert-file content-cache devel insecure-skip-tls-verify key-file keyring
	pass-credentials password plain-http registry-config repo repository-cache repository-config username verify version`)

// A Chart holds the location of a chart's pipeline. It must be closed.
type Chart struct {
	// Pipeline is the directory with the Kptfile, or "" if the chart has none.
	Pipeline string

	temp string
}

// Close deletes the files that Find downloaded or unpacked.
func (c *Chart) Close() {
	if c.temp != "" {
		_ = os.RemoveAll(c.temp)
	}
}

// Find sets Pipeline for the command's chart. To pull a remote chart it runs program, which is the real Helm.
func (c *Chart) Find(ctx context.Context, command Command, program string) error {
	if command.Err != nil {
		return command.Err
	}
	dir, err := c.locate(ctx, command, program)
	if err != nil {
		return fmt.Errorf("cannot tell whether the chart %s has a pipeline: %w", command.chart(), err)
	}
	pipeline := filepath.Join(dir, pipelineDir)
	if info, err := os.Stat(pipeline); err == nil && !info.IsDir() {
		return nil
	}
	if _, err := os.Lstat(filepath.Join(pipeline, "Kptfile")); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	c.Pipeline = pipeline
	return checkLinks(dir, pipeline)
}

// locate returns the chart's directory. For an archive or a remote chart, that directory holds only the pipeline.
func (c *Chart) locate(ctx context.Context, command Command, program string) (string, error) {
	name := strings.TrimSpace(command.chart())
	info, err := os.Stat(name)
	isLocal := err == nil
	if isLocal && command.flag("repo") != "" {
		return "", errors.New("the versions of Helm differ on whether that is the local file or the chart of --repo; " +
			"run it in another directory")
	}
	if isLocal && info.IsDir() {
		return name, nil
	}
	if c.temp, err = os.MkdirTemp("", "fnrunner-chart-"); err != nil {
		return "", err
	}
	if !isLocal {
		if name, err = pull(ctx, command, program, c.temp); err != nil {
			return "", err
		}
	}
	dir := filepath.Join(c.temp, "chart")
	return dir, unpackPipeline(name, dir)
}

// pull downloads the chart into an empty directory, and returns the path of its archive.
func pull(ctx context.Context, command Command, program, dir string) (string, error) {
	args := []string{"pull", "--destination", dir}
	for _, name := range pullFlags {
		if value := command.flag(name); value != "" {
			args = append(args, "--"+name+"="+value)
		}
	}
	said, err := exec.CommandContext(ctx, program, append(args, "--", command.chart())...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("helm pull: %w: %s", err, strings.TrimSpace(string(said)))
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	}
	if len(entries) == 0 {
		return "", errors.New("helm pull wrote no archive")
	}
	// The archive sorts first. A second entry is its provenance file, whose name has the extra suffix .prov.
	return filepath.Join(dir, entries[0].Name()), nil
}

// unpackPipeline extracts an archive's pipeline directory into dir. Like Helm, it drops the first element of each path,
// whatever that is called.
func unpackPipeline(archive, dir string) error {
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return err
	}
	entries := tar.NewReader(unzipped)
	var size int64
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		size += header.Size
		if size > maxUnpacked {
			return fmt.Errorf("it unpacks to more than %d MiB", maxUnpacked>>20)
		}
		_, name, _ := strings.Cut(strings.ReplaceAll(header.Name, `\`, "/"), "/")
		name = path.Clean(name)
		if header.Typeflag == tar.TypeDir || !strings.HasPrefix(name, pipelineDir+"/") {
			continue
		}
		if header.Typeflag != tar.TypeReg {
			return fmt.Errorf("%q is not a regular file; pack the chart with `helm package`", name)
		}
		if err := writeFile(filepath.Join(dir, filepath.FromSlash(name)), entries); err != nil {
			return err
		}
	}
}

func writeFile(name string, content io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	data, err := io.ReadAll(content)
	if err != nil {
		return err
	}
	return os.WriteFile(name, data, 0o600)
}

// checkLinks fails if a link in the pipeline leads outside the chart. Such a link could send one of this machine's
// files to a function, or into the manifests.
func checkLinks(chart, pipeline string) error {
	chart, err := realPath(chart)
	if err != nil {
		return err
	}
	// The separator makes the walk enter a pipeline that is itself a link.
	return filepath.WalkDir(pipeline+string(filepath.Separator), func(name string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		target, err := realPath(name)
		if err != nil {
			return err
		}
		if rel, err := filepath.Rel(chart, target); err != nil || !filepath.IsLocal(rel) {
			return fmt.Errorf("%s is a link that leaves the chart; put a copy there", filepath.Clean(name))
		}
		return nil
	})
}

// realPath returns an absolute path with all links resolved. It avoids filepath.Abs, which would remove ".." before the
// links in front of it are resolved.
func realPath(name string) (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	if !filepath.IsAbs(name) {
		name = dir + string(filepath.Separator) + name
	}
	return filepath.EvalSymlinks(name)
}
