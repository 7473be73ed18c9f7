package krm

import (
	"fmt"
	"path"
	"slices"

	"github.com/kubectl-fnrunner/fnrunner/internal/yamlnode"
)

// A Location is a place in the user's files, as they were read.
type Location struct {
	// Path is as the user would write it, and Line is 0 if it is not known.
	Path string
	Line int
}

func (l Location) String() string {
	if l.Line == 0 {
		return l.Path
	}
	return fmt.Sprintf("%s:%d", l.Path, l.Line)
}

// Locate sets each result's Location. Of several resources that fit a result equally, the first is taken.
func Locate(results []Result, resources []*Resource) {
	if len(results) == 0 {
		return
	}
	index := resourceIndex{byName: map[string][]*Resource{}, byFile: map[string][]*Resource{}}
	for _, r := range resources {
		index.add(r)
	}
	for i, result := range results {
		if r := index.find(result); r != nil {
			results[i].Location = r.Location(result.Field.Path)
		}
	}
}

// Location returns where a field was read. It is zero for a resource that a function made.
func (r *Resource) Location(field string) Location {
	if r.origin == nil {
		return Location{}
	}
	if r.origin.file.shown == "" {
		return Location{Path: r.helmTemplate()}
	}
	return Location{Path: r.origin.file.shown, Line: yamlnode.LineOfField(r.asRead(), r.Node, field)}
}

// A resourceIndex holds each resource under the names and the files that it has and had.
type resourceIndex struct {
	byName map[string][]*Resource
	byFile map[string][]*Resource
}

func (x resourceIndex) add(r *Resource) {
	names := []string{r.Text("metadata", "name"), r.Text("metadata", "generateName")}
	if r.origin != nil {
		names = append(names, yamlnode.Text(r.asRead(), "metadata", "name"))
	}
	for _, name := range names {
		if name != "" {
			x.byName[name] = append(x.byName[name], r)
		}
	}
	for _, file := range []string{r.File(), r.Path} {
		x.byFile[file] = append(x.byFile[file], r)
	}
}

func (x resourceIndex) find(result Result) *Resource {
	ref := result.ResourceRef
	file := path.Clean(result.File.Path)
	candidates := x.byName[ref.Name]
	if len(candidates) == 0 {
		candidates = x.byFile[file]
	}
	candidates = slices.DeleteFunc(slices.Clone(candidates), func(r *Resource) bool {
		return ref.Kind != "" && r.Text("kind") != ref.Kind
	})
	// Each fact narrows the choice, unless it fits none. The surest comes first.
	for _, fits := range []func(*Resource) bool{
		func(r *Resource) bool { return r.Text("metadata", "name") == ref.Name },
		func(r *Resource) bool { return r.File() == file || r.Path == file },
		func(r *Resource) bool { return r.Text("metadata", "namespace") == ref.Namespace && ref.Name != "" },
		func(r *Resource) bool { return r.Text("apiVersion") == ref.APIVersion },
		func(r *Resource) bool { return r.File() == file },
		func(r *Resource) bool { return r.index == result.File.Index && result.File.Path != "" },
	} {
		if slices.ContainsFunc(candidates, fits) {
			candidates = slices.DeleteFunc(candidates, func(r *Resource) bool { return !fits(r) })
		}
	}
	if len(candidates) == 0 {
		return nil
	}
	return candidates[0]
}
