package krm

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strconv"

	"cmp"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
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

// Locate sets each result's Location, until ctx ends. Of several resources that fit a result equally, the first is taken.
func Locate(ctx context.Context, results []Result, resources []*Resource) {
	all := &candidates{resources: resources}
	var fields yamlnode.FieldFinder
	for i, result := range results {
		if ctx.Err() != nil {
			return
		}
		if r := all.find(result); r != nil {
			results[i].Location = r.location(&fields, result.Field.Path)
		}
	}
}

// location returns where a field was read. It is zero for a resource that a function made.
func (r *Resource) location(fields *yamlnode.FieldFinder, field string) Location {
	if r.origin == nil {
		return Location{}
	}
	if r.origin.file.shown == "" {
		return Location{Path: r.helmTemplate()}
	}
	return Location{Path: r.origin.file.shown, Line: fields.Line(r.asRead(), r.Node, field)}
}

// A fact is something that a result may say about its resource.
type fact int

const (
	anyName fact = iota
	anyFile
	kindFact
	nameFact
	namespaceFact
	apiVersionFact
	fileFact
	indexFact
	factCount
)

// valuesOf returns the values of the fact that fit a resource.
func (f fact) valuesOf(r *Resource) []string {
	switch f {
	case anyName:
		names := []string{r.Text("metadata", "name"), r.Text("metadata", "generateName")}
		if r.origin != nil {
			names = append(names, yamlnode.Text(r.asRead(), "metadata", "name"))
		}
		return slices.DeleteFunc(names, func(name string) bool { return name == "" })
	case anyFile:
		return []string{r.File(), r.Path}
	case kindFact:
		return []string{r.Text("kind")}
	case nameFact:
		return []string{r.Text("metadata", "name")}
	case namespaceFact:
		return []string{r.Text("metadata", "namespace")}
	case apiVersionFact:
		return []string{r.Text("apiVersion")}
	case fileFact:
		return []string{r.File()}
	default:
		return []string{strconv.Itoa(r.index)}
	}
}

// candidates are resources that a result may be about. They are grouped by each fact
// only once, so that many results cost no more for each than a few do.
type candidates struct {
	resources []*Resource
	groups    [factCount]map[string]*candidates
}

// with returns the candidates that a fact's value fits, or nil if there are none.
func (c *candidates) with(f fact, value string) *candidates {
	if c.groups[f] != nil {
		return c.groups[f][value]
	}
	groups := map[string]*candidates{}
	for _, r := range c.resources {
		for _, v := range slices.Compact(f.valuesOf(r)) {
			if groups[v] == nil {
				groups[v] = new(candidates)
			}
			groups[v].resources = append(groups[v].resources, r)
		}
	}
	c.groups[f] = groups
	return groups[value]
}

// prefer narrows the choice by a fact, unless it fits none.
func (c *candidates) prefer(f fact, value string) *candidates {
	if len(c.resources) == 1 {
		return c
	}
	return cmp.Or(c.with(f, value), c)
}

func (c *candidates) find(result Result) *Resource {
	ref := result.ResourceRef
	file := path.Clean(result.File.Path)
	found := c.with(anyName, ref.Name)
	if found == nil {
		found = c.with(anyFile, file)
	}
	if found != nil && ref.Kind != "" {
		found = found.with(kindFact, ref.Kind)
	}
	if found == nil {
		return nil
	}
	// The surest fact comes first.
	found = found.prefer(nameFact, ref.Name)
	found = found.prefer(anyFile, file)
	if ref.Name != "" {
		found = found.prefer(namespaceFact, ref.Namespace)
	}
	found = found.prefer(apiVersionFact, ref.APIVersion)
	found = found.prefer(fileFact, file)
	if result.File.Path != "" {
		found = found.prefer(indexFact, strconv.Itoa(result.File.Index))
	}
	return found.resources[0]
}
