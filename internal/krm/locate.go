package krm

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strconv"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// maxLocations bounds the locations of one step's results, which could otherwise be the square of a repository's size.
const maxLocations = 100_000

// Locate sets each result's Locations to those of all the resources that fit it equally well. It looks among
// the resources that the function saw, and only if none fits, among the others. It stops when ctx ends.
func (s *SourceFinder) Locate(ctx context.Context, results []Result, seen, others []*Resource) {
	amongSeen := &candidates{resources: seen}
	amongOthers := &candidates{resources: others}
	var fields yamlnode.FieldFinder
	total := 0
	for i, result := range results {
		if ctx.Err() != nil {
			return
		}
		found := amongSeen.find(result)
		if found == nil {
			found = amongOthers.find(result)
		}
		// Past the limit, a result gets no location, since a part of the list might leave out the resource at fault.
		// Always allow two matches: they may be one resource before and after the function.
		if total > maxLocations && len(found) > 2 {
			continue
		}
		total += len(found)
		results[i].Locations = s.locationsOf(found, &fields, result.Field.Path)
	}
}

// locationsOf returns the file and line from which a field of each resource was read. Versions of one document, as sent
// and as returned, count once. So do all the resources that functions made, whose location is zero.
func (s *SourceFinder) locationsOf(resources []*Resource, fields *yamlnode.FieldFinder, field string) []Location {
	var locations []Location
	isListed := map[*yaml.Node]bool{}
	for _, r := range resources {
		switch {
		case isListed[r.asRead()]:
		case r.origin == nil:
			locations = append(locations, Location{})
		case r.origin.file.shown == "":
			locations = append(locations, s.locate(r, fields, field)...)
		default:
			locations = append(locations, Location{Path: r.origin.file.shown, Line: fields.Line(r.asRead(), r.Node, field)})
		}
		isListed[r.asRead()] = true
	}
	return locations
}

// A fact is something that a result may say about its resource.
type fact int

const (
	// anyName is the current name, the generateName, or the name in the user's file.
	anyName fact = iota
	// anyFile is the path from the root package, or from the resource's own.
	anyFile
	kindFact
	nameFact
	namespaceFact
	apiVersionFact
	indexFact
	factCount
)

// valuesOf returns the values that a result could state for this fact, if it were about the resource.
func (f fact) valuesOf(r *Resource) []string {
	switch f {
	case anyName:
		oldName := yamlnode.Text(r.asRead(), "metadata", "name")
		names := []string{r.Text("metadata", "name"), r.Text("metadata", "generateName"), oldName}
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
	default:
		return []string{strconv.Itoa(r.index)}
	}
}

// candidates are resources that a result may be about. They are indexed by each fact
// on first use, so that locating many results does not scan all resources for each.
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

// prefer narrows the choice by a fact, unless the result does not state that fact, or it fits none.
func (c *candidates) prefer(f fact, value string) *candidates {
	if len(c.resources) == 1 || value == "" {
		return c
	}
	return cmp.Or(c.with(f, value), c)
}

// find returns the resources that fit a result best, or nil.
func (c *candidates) find(result Result) []*Resource {
	ref := result.ResourceRef
	file := path.Clean(result.File.Path)
	found := c.with(anyName, ref.Name)
	// A namesake in another namespace does not fit. One with no namespace may, since it gets one when it is applied.
	if found != nil && ref.Namespace != "" {
		found = cmp.Or(found.with(namespaceFact, ref.Namespace), found.with(namespaceFact, ""))
	}
	if found == nil {
		found = c.with(anyFile, file)
	}
	if found != nil && ref.Kind != "" {
		found = found.with(kindFact, ref.Kind)
	}
	if found == nil {
		return nil
	}
	// The most reliable fact comes first.
	found = found.prefer(nameFact, ref.Name)
	found = found.prefer(anyFile, file)
	found = found.prefer(apiVersionFact, ref.APIVersion)
	if result.File.Path != "" && result.File.HasIndex {
		found = found.prefer(indexFact, strconv.Itoa(result.File.Index))
	}
	return found.resources
}
