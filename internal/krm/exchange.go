package krm

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamledit"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// An Exchange is one call of a function: it encodes the input, and reads the reply.
type Exchange struct {
	Items  []*Resource
	Config *yaml.Node
	// InPackage is set for a step of a Kptfile's pipeline, whose package is Package. A new resource with no path goes
	// into the directory Dir.
	InPackage bool
	Package   string
	Dir       string
}

// Sent returns the item at an index as the function gets it.
func (e Exchange) Sent(i int) *yaml.Node { return e.sent(i, true) }

// sent is Sent for a caller that may know that no item needs a version probe.
func (e Exchange) sent(i int, mayNeedProbe bool) *yaml.Node {
	r := e.Items[i]
	pkg := ""
	if e.InPackage { // The path starts at the root package, since a local path means nothing in a pod.
		pkg = "/" + r.Package
	}
	probe := ""
	if mayNeedProbe && needsVersionProbe(r.Node) {
		probe = itemProbeValue
	}
	return r.withPlace(strconv.Itoa(i+1), pkg, probe)
}

// Send returns the function's input.
func (e Exchange) Send() ([]byte, error) {
	header := listHeader
	hasProbe := slices.ContainsFunc(e.Items, func(r *Resource) bool { return needsVersionProbe(r.Node) })
	if hasProbe {
		header += listProbeKey + ": no\n"
	}
	return encodeList(header, len(e.Items), func(i int) *yaml.Node { return e.sent(i, hasProbe) }, e.Config, nil)
}

// An Item is a resource that a function returned.
type Item struct {
	*Resource
	// From is the index of the sent item that this one stems from, or -1 for a new resource.
	From int
	// isPassedOn is set if the item still has an annotation that only Send writes, so the function did not make it itself.
	isPassedOn bool
}

// Receive pairs the reply's items with those that were sent, and restores their comments and style.
func (e Exchange) Receive(reply *Reply) ([]Item, error) {
	// Accept a missing `items` only beside a functionConfig: kpt's Go SDK omits an empty list, but echoes the config.
	if !reply.HasItems() && len(e.Items) > 0 && yamlnode.Get(reply.stream.envelope, "functionConfig") == nil {
		return nil, errors.New("the function's output has no `items`; to delete every resource it must say `items: []`")
	}
	r := receiver{Exchange: e, reply: reply, fidelity: reply.defaultFidelity(), taken: make(map[slot]*Resource, len(e.Items))}
	var sent []*yaml.Node
	for _, item := range e.Items {
		sent = append(sent, item.Node)
	}
	if e.Config != nil {
		sent = append(sent, e.Config)
	}
	r.margins = yamledit.MarginsOf(sent)
	err := reply.stream.eachItem(r.add)
	if _, isParseError := errors.AsType[*yamlnode.Error](err); isParseError {
		return nil, outputError(err)
	}
	if err != nil {
		return nil, err
	}
	return r.received, nil
}

// CheckInputReturned fails if a function made all of its output itself, and a resource that it was sent is missing there,
// by kind and name. That is a generator which forgot its input. A filter or a rename passes on some of the items that it
// was sent. Kptfiles do not count, since they have a check of their own.
func (e Exchange) CheckInputReturned(output []Item) error {
	kindAndName := func(r *Resource) identity {
		id := identityOf(r.Node)
		return identity{kind: id.kind, name: id.name}
	}
	returned := map[identity]int{}
	for _, item := range output {
		id := kindAndName(item.Resource)
		if id.kind == Kptfile {
			continue
		}
		if item.isPassedOn {
			return nil
		}
		returned[id]++
	}
	lost := 0
	for _, sent := range e.Items {
		if id := kindAndName(sent); returned[id] > 0 {
			returned[id]--
		} else if id.kind != Kptfile {
			lost++
		}
	}
	if lost == 0 || len(returned) == 0 { // An empty result has a check of its own too.
		return nil
	}
	return fmt.Errorf("the function's output would delete %d of the resources that it was given; a generator must return "+
		"its input too, and a function that filters or renames must keep each item's metadata.annotations", lost)
}

// A slot is a position in a file.
type slot struct {
	pkg   string
	path  string
	index int
}

// A receiver collects the items of one reply.
type receiver struct {
	Exchange
	reply    *Reply
	received []Item
	margins  yamledit.Margins
	// fidelity is used for an item that has lost our annotations.
	fidelity yamledit.Fidelity
	taken    map[slot]*Resource
	// byIdentity lists the sent items, for a function that drops their ids.
	byIdentity map[identity][]int
}

func (r *receiver) add(node *yaml.Node) error {
	sentID := eitherKey(annotationsOf(node), idKey, legacyIDKey)
	id := identityOf(node)
	from := r.sourceOf(sentID, id)
	resource, err := r.restore(node, from, sentID != "")
	// Without an index, check only new resources with a name. Their default path has that name, so a clash shows that
	// the function made one twice.
	if err == nil && (resource.index != noIndex || (from < 0 && id.name != "")) {
		err = r.takeSlot(resource)
	}
	if err != nil {
		return invalidItem(len(r.received)+1, id, err)
	}
	isPassedOn := sentID != "" || yamlnode.Get(annotationsOf(node), seqIndentKey) != nil
	r.received = append(r.received, Item{Resource: resource, From: from, isPassedOn: isPassedOn})
	return nil
}

// takeSlot fails if an earlier item has the resource's position.
func (r *receiver) takeSlot(resource *Resource) error {
	at := slot{pkg: resource.Package, path: resource.Path, index: resource.index}
	if other := r.taken[at]; other != nil {
		return fmt.Errorf("resource at path %q and index %q already exists: the function put %q there too; each needs its own %s",
			resource.File(), resource.indexText(), identityOf(other.Node), indexKey)
	}
	r.taken[at] = resource
	return nil
}

// sourceOf returns the index of the sent item that a returned item stems from, or -1.
func (r *receiver) sourceOf(sentID string, id identity) int {
	if number, err := strconv.Atoi(sentID); err == nil && number >= 1 && number <= len(r.Items) {
		return number - 1
	}
	if r.byIdentity == nil {
		r.byIdentity = make(map[identity][]int, len(r.Items))
		for i, sent := range r.Items {
			key := identityOf(sent.Node)
			r.byIdentity[key] = append(r.byIdentity[key], i)
		}
	}
	candidates := r.byIdentity[id]
	if len(candidates) == 0 {
		return -1
	}
	// Pair items with the same identity in order, such as Jobs with one generateName.
	if len(candidates) > 1 || id.name == "" {
		r.byIdentity[id] = candidates[1:]
	}
	return candidates[0]
}

// restore turns a returned item into a Resource, in the form of the sent item at the index from, which may be -1.
func (r *receiver) restore(node *yaml.Node, from int, hasID bool) (*Resource, error) {
	resource := &Resource{Package: r.Package, index: noIndex}
	if from >= 0 {
		*resource = *r.Items[from]
	}
	if err := resource.setPlace(annotationsOf(node)); err != nil {
		return nil, err
	}
	if err := checkKRM(node, resource.Path); err != nil {
		return nil, err
	}
	sent := resource.Node
	r.margins.DropStrays(node, sent)
	data := withoutPlace(node, sent)
	switch {
	case sent == nil:
		resource.Node = r.reply.fidelityOf(node, yamledit.Verbatim).Adopt(data)
	case r.reply.isAmbiguous(sent, data):
		return nil, errors.New("a bare value such as no came back as a string, which may be a change or only how the function's " +
			"YAML library reads it; quote the value or write false, or have the function keep the ResourceList's other fields")
	default:
		resource.Node = r.reply.fidelityOf(node, r.fidelity).Merge(sent, data)
	}
	packagePath := yamlnode.Text(annotationsOf(node), packageKey)
	pkg := strings.TrimPrefix(path.Clean("/"+packagePath), "/")
	if r.InPackage && packagePath != "" && isWithin(r.Package, pkg) {
		resource.Package = pkg
	} else if !hasID || resource.Path == "" {
		resource.Package = r.Package
	}
	if resource.Path == "" {
		resource.Path = path.Join(r.Dir, defaultPath(node))
	}
	var err error
	resource.Path, err = cleanPath(resource.Path, r.InPackage)
	return resource, err
}
