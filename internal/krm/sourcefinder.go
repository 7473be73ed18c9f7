package krm

import (
	"cmp"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
	"github.com/kubectl-fnrunner/fnrunner/internal/limitio"
)

const (
	// originKey is the annotation in which kustomize records a resource's file, with buildMetadata: [originAnnotations].
	originKey = "config.kubernetes.io/origin"
	// maxSearchedDirs bounds the search for charts and kustomizations below the working directory.
	maxSearchedDirs = 20_000
	// maxSourceFile bounds a source file that is parsed only to find a line.
	maxSourceFile = 4 << 20
)

// A SourceFinder finds the user's files that Helm or kustomize built a stream from. Both record a resource's file
// relative to a directory that the stream does not name, so it searches for that directory below the working directory.
//
// The zero value is ready for use. It reads the disk only when a result needs it, and is not safe for concurrent use.
type SourceFinder struct {
	// ChartDir is the directory of the chart, if the caller knows it.
	ChartDir string

	// charts has the directories of the charts with each name. It is nil before the search.
	charts         map[string][]string
	kustomizations []string
	// files caches the resources of the source files that were read.
	files map[string][]*Resource
}

// locate returns the source files of a resource from a stream. If they cannot be found, it returns the
// name that the stream gives, or a zero Location if it gives none.
func (s *SourceFinder) locate(r *Resource, fields *yamlnode.FieldFinder, field string) []Location {
	recorded := r.kustomizeOrigin()
	var candidates []string
	if recorded != "" {
		s.search()
		candidates = existingFiles(s.kustomizations, recorded)
	} else {
		recorded = r.helmSource()
		candidates = s.chartFiles(recorded)
	}
	// Several overlays may each have a file at that path. Prefer those that hold the resource.
	var holding, others []Location
	for _, name := range candidates {
		if source := s.sourceIn(name, r); source != nil {
			holding = append(holding, Location{Path: name, Line: fields.Line(source.asRead(), r.Node, field)})
		} else {
			others = append(others, Location{Path: name})
		}
	}
	switch {
	case len(holding) > 0:
		return holding
	case len(others) > 0:
		return others
	}
	return []Location{{Path: recorded}}
}

// kustomizeOrigin returns the local file that kustomize read a resource from, or that configures its generator, or "".
func (r *Resource) kustomizeOrigin() string {
	origin := parseLeniently([]byte(yamlnode.Text(annotationsOf(r.asRead()), originKey)))
	if yamlnode.Text(origin, "repo") != "" {
		return ""
	}
	return cmp.Or(yamlnode.Text(origin, "path"), yamlnode.Text(origin, "configuredIn"))
}

// helmSource returns the file that Helm rendered a manifest from, as CHART/PATH, or "" if Helm did not record it.
func (r *Resource) helmSource() string {
	own := yamlnode.Text(annotationsOf(r.asRead()), helmFileKey)
	if name := cmp.Or(own, yamlnode.Text(annotationsOf(r.origin.root), helmFileKey)); name != "" {
		return name
	}
	return r.sourceComment("")
}

// chartFiles returns the files that Helm may mean by a CHART/PATH.
func (s *SourceFinder) chartFiles(source string) []string {
	chart, inChart, _ := strings.Cut(source, "/")
	switch {
	case source == "":
		return nil
	case s.ChartDir != "":
		return existingFiles([]string{s.ChartDir}, inChart)
	}
	s.search()
	return existingFiles(s.charts[chart], inChart)
}

// search lists the charts and kustomizations at and below the working directory, the nearest first.
func (s *SourceFinder) search() {
	if s.charts != nil {
		return
	}
	s.charts = map[string][]string{}
	dirs := []string{"."}
	for i := 0; i < len(dirs); i++ {
		entries, _ := os.ReadDir(dirs[i]) // skip a directory that cannot be read
		for _, entry := range entries {
			name := filepath.Join(dirs[i], entry.Name())
			switch {
			case entry.IsDir() && entry.Name() != ".git" && len(dirs) < maxSearchedDirs:
				dirs = append(dirs, name)
			case hasKustomizationName(entry.Name()):
				s.kustomizations = append(s.kustomizations, dirs[i])
			case entry.Name() == "Chart.yaml":
				raw, _ := limitio.ReadRegularFile(name, maxSourceFile)
				chart := yamlnode.Text(parseLeniently(raw), "name")
				s.charts[chart] = append(s.charts[chart], dirs[i])
			}
		}
	}
}

// parseLeniently returns the data of a text's first document, or nil if it does not parse.
func parseLeniently(text []byte) *yaml.Node {
	docs, err := yamlnode.Parse(text)
	if err != nil || len(docs) == 0 {
		return nil
	}
	return docs[0].Content[0]
}

// existingFiles returns the distinct regular files that a slash path names, from any of the directories.
func existingFiles(dirs []string, name string) []string {
	var files []string
	for _, dir := range dirs {
		file := filepath.Join(dir, filepath.FromSlash(name))
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() && !path.IsAbs(name) {
			files = append(files, file)
		}
	}
	slices.Sort(files)
	return slices.Compact(files)
}

// generatorKeys are the fields of a kustomization that generate each kind.
var generatorKeys = map[string]string{"ConfigMap": "configMapGenerator", "Secret": "secretGenerator"}

// sourceIn returns the resource or the kustomization in a source file that r was built from, or nil. kustomize may have
// added a prefix or a suffix to its name, so the longest name within r's wins.
func (s *SourceFinder) sourceIn(name string, r *Resource) *Resource {
	built := identityOf(r.asRead())
	var best *Resource
	longest := -1
	for _, source := range s.resourcesOf(name) {
		id := identityOf(source.Node)
		var names []string
		if id.kind == built.kind {
			names = append(names, id.name)
		}
		if generators := yamlnode.Get(source.Node, generatorKeys[built.kind]); generators != nil {
			for _, generator := range generators.Content {
				names = append(names, yamlnode.Text(generator, "name"))
			}
		}
		for _, name := range names {
			if strings.Contains(built.name, name) && len(name) > longest {
				best = source
				longest = len(name)
			}
		}
	}
	return best
}

// resourcesOf returns no resources for a file that does not parse, as most chart templates do not.
func (s *SourceFinder) resourcesOf(name string) []*Resource {
	if resources, ok := s.files[name]; ok {
		return resources
	}
	if s.files == nil {
		s.files = map[string][]*Resource{}
	}
	s.files[name] = nil
	raw, _ := limitio.ReadRegularFile(name, maxSourceFile)
	source, _ := decodeText(string(raw))
	f, err := parseFile(source, new(yamlnode.Parser))
	if err != nil {
		return nil
	}
	f.readResources("", filepath.Base(name))
	s.files[name] = f.resources
	return f.resources
}
