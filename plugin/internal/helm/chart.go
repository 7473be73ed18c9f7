package helm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/limitio"
)

const (
	pipelineDir     = "pipeline"
	dependenciesDir = "charts"
	crdsDir         = "crds"

	// maxCharts limits a chart's dependencies at all depths, since links can make them a cycle.
	maxCharts       = 1000
	maxMetadataSize = 5 << 20
)

// metadataFiles name a chart and its dependencies. The second is for charts of apiVersion v1.
var metadataFiles = []string{"Chart.yaml", "requirements.yaml"}

// A Chart says where the pipelines of a chart and of its dependencies are.
type Chart struct {
	// TopName is the name of the chart that Helm was given, with which the path of each template begins.
	TopName string
	// Dir is the chart's directory, or "" if it is an archive or is remote.
	Dir string
	// Pipeline is the directory with the Kptfile, or "" if the chart has none.
	Pipeline string
	// Dependencies has each dependency under every name that it can have in the path of a template, charts/NAME/….
	Dependencies map[string]*Chart
	// AwaitsDependencies is set if Helm will first download dependencies, whose pipelines are not known yet.
	AwaitsDependencies bool

	metadata metadata
	// misleadingCRD is a file in crds/, of this chart or a dependency, with a comment that looks like Helm's own.
	misleadingCRD string
}

type metadata struct {
	Name         string `json:"name"`
	Dependencies []struct {
		Name  string `json:"name"`
		Alias string `json:"alias"`
	} `json:"dependencies"`
}

// HasPipelines reports whether the chart or any of its dependencies has a pipeline.
func (c *Chart) HasPipelines() bool {
	for _, dependency := range c.Dependencies {
		if dependency.HasPipelines() {
			return true
		}
	}
	return c.Pipeline != ""
}

// A Loader finds the pipelines of charts. It must be closed.
type Loader struct {
	// Helm is the real Helm, with which a remote chart is pulled.
	Helm string

	tempDirs []string
	unpacked int64
	charts   int
}

// Close deletes the files that were downloaded or unpacked.
func (l *Loader) Close() {
	for _, dir := range l.tempDirs {
		_ = os.RemoveAll(dir)
	}
}

func (l *Loader) newTempDir() (string, error) {
	dir, err := os.MkdirTemp("", "fnrunner-chart-")
	if err == nil {
		l.tempDirs = append(l.tempDirs, dir)
	}
	return dir, err
}

// Load returns the chart that a command renders.
func (l *Loader) Load(ctx context.Context, command Command) (*Chart, error) {
	if command.Err != nil {
		return nil, command.Err
	}
	chart, err := l.loadNamed(ctx, command)
	if err != nil {
		return nil, fmt.Errorf("cannot read the pipelines of the chart %s: %w", command.Chart(), err)
	}
	if command.UpdatesDependencies() {
		for _, declared := range chart.metadata.Dependencies {
			chart.AwaitsDependencies = chart.AwaitsDependencies || chart.Dependencies[declared.Name] == nil
		}
	}
	return chart, nil
}

func (l *Loader) loadNamed(ctx context.Context, command Command) (*Chart, error) {
	name := strings.TrimSpace(command.Chart())
	info, err := os.Stat(name)
	isLocal := err == nil
	// With --repo, Helm 4 ignores a local file, and Helm 3 prefers it. A directory that is no chart makes Helm 3 fail.
	if isLocal && command.flag("repo") != "" {
		if !info.IsDir() || exists(filepath.Join(name, metadataFiles[0])) {
			return nil, errors.New("the versions of Helm differ on whether that is the local file or the chart of --repo; " +
				"run it in another directory")
		}
		isLocal = false
	}
	if !isLocal {
		if name, err = l.pull(ctx, command); err != nil {
			return nil, err
		}
	}
	return l.load(name, "")
}

func exists(name string) bool {
	_, err := os.Lstat(name)
	return !errors.Is(err, fs.ErrNotExist)
}

func isDir(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.IsDir()
}

// load reads a chart's directory or archive. The topName is "" unless the chart is a dependency.
func (l *Loader) load(name, topName string) (*Chart, error) {
	l.charts++
	if l.charts > maxCharts {
		return nil, fmt.Errorf("it has more than %d dependencies", maxCharts)
	}
	chart := &Chart{Dir: name}
	dir := name
	var err error
	if !isDir(name) {
		chart.Dir = ""
		if dir, err = l.unpack(name); err != nil {
			return nil, err
		}
	}
	if chart.metadata, err = readMetadata(dir); err != nil {
		return nil, err
	}
	chart.TopName = cmp.Or(topName, chart.metadata.Name)
	if topName != "" {
		chart.misleadingCRD = findInFiles(filepath.Join(dir, crdsDir), "# Source: "+topName+"/")
	}
	if pipeline := filepath.Join(dir, pipelineDir); isDir(pipeline) && exists(filepath.Join(pipeline, "Kptfile")) {
		chart.Pipeline = pipeline
		if err := checkLinks(pipeline); err != nil {
			return nil, err
		}
	}
	return chart, l.loadDependencies(chart, filepath.Join(dir, dependenciesDir))
}

// findInFiles returns the name of a file below dir that contains the text, or "".
func findInFiles(dir, text string) (found string) {
	// Helm reports any file that cannot be read.
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, _ error) error {
		if content, _ := limitio.ReadRegularFile(filepath.Join(dir, name), maxUnpacked); bytes.Contains(content, []byte(text)) {
			found = name
		}
		return nil
	})
	return found
}

func readMetadata(dir string) (metadata, error) {
	var m metadata
	for _, name := range metadataFiles {
		text, err := limitio.ReadRegularFile(filepath.Join(dir, name), maxMetadataSize)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return metadata{}, err
		}
		if err := yaml.Unmarshal(text, &m); err != nil {
			return metadata{}, fmt.Errorf("%s: %w", name, err)
		}
	}
	return m, nil
}

func (l *Loader) loadDependencies(chart *Chart, dir string) error {
	if !isDir(dir) {
		return nil
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	chart.Dependencies = map[string]*Chart{}
	for _, entry := range entries {
		name := filepath.Join(dir, entry.Name())
		isIgnoredByHelm := strings.ContainsAny(entry.Name()[:1], "_.")
		if isIgnoredByHelm || (!isDir(name) && filepath.Ext(name) != ".tgz") {
			continue
		}
		dependency, err := l.load(name, chart.TopName)
		if err != nil {
			return err
		}
		if err := chart.addDependency(dependency); err != nil {
			return err
		}
	}
	return nil
}

// addDependency records a dependency under its name and its aliases. It fails if a manifest's path would not show
// which pipeline applies.
func (c *Chart) addDependency(dependency *Chart) error {
	if dependency.misleadingCRD != "" && dependency.HasPipelines() {
		return fmt.Errorf("crds/%s in the dependency %s has a \"# Source: %s/\" comment, which hides it from that "+
			"dependency's pipeline; remove the comment", dependency.misleadingCRD, dependency.metadata.Name, c.TopName)
	}
	c.misleadingCRD = cmp.Or(c.misleadingCRD, dependency.misleadingCRD)
	names := []string{dependency.metadata.Name}
	for _, declared := range c.metadata.Dependencies {
		if declared.Name == dependency.metadata.Name && declared.Alias != "" && !slices.Contains(names, declared.Alias) {
			names = append(names, declared.Alias)
		}
	}
	for _, name := range names {
		if other := c.Dependencies[name]; other != nil && (other.HasPipelines() || dependency.HasPipelines()) {
			return fmt.Errorf("two of the dependencies of %s are named %q, and one has a pipeline; keep only one in %s/",
				c.metadata.Name, name, dependenciesDir)
		}
		c.Dependencies[name] = dependency
	}
	return nil
}

// checkLinks fails if a link in the pipeline leads outside the chart. Such a link could send one of this machine's
// files to a function, or into the manifests.
func checkLinks(pipeline string) error {
	chartDir := filepath.Dir(pipeline)
	chart, err := os.OpenRoot(chartDir)
	if err != nil {
		return err
	}
	defer chart.Close()
	return fs.WalkDir(chart.FS(), pipelineDir, func(name string, _ fs.DirEntry, walkErr error) error {
		if _, err := chart.Stat(name); err != nil {
			return fmt.Errorf("%s is a link that leaves the chart; put a copy there", filepath.Join(chartDir, name))
		}
		return walkErr
	})
}
