package krm_test

import (
	"fmt"
	"math/rand/v2"
	"path"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
)

// The test generates packages full of namesakes, and results that state any subset of the facts about one resource.
// Each result must name exactly the resources of which all its facts are true.
func TestAResultIsLocatedAtEveryResourceThatFitsIt(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	pick := func(values ...string) string { return values[random.IntN(len(values))] }
	for range 20 {
		content := files{"Kptfile": kptfileWith(""), "sub/Kptfile": kptfileWith("")}
		for range 12 {
			content[pick("a.yaml", "b.yaml", "sub/a.yaml", "dir/a.yaml")] += fmt.Sprintf(
				"---\napiVersion: %s\nkind: %s\nmetadata: {name: %s, namespace: '%s'}\n",
				pick("v1", "v2"), pick("A", "B"), pick("x", "y"), pick("", "dev", "prod"))
		}
		dir := create(t, content)
		all := must(krm.ReadTree(t.Context(), dir, krm.ReadOptions{ByPackage: true})).Resources
		all = slices.DeleteFunc(all, func(r *krm.Resource) bool { return r.Path == krm.Kptfile })
		for _, culprit := range all {
			result := evaluator.Result{
				ResourceRef: evaluator.ResourceRef{
					APIVersion: pick("", culprit.Text("apiVersion")),
					Kind:       pick("", culprit.Text("kind")),
					Name:       culprit.Text("metadata", "name"),
					Namespace:  pick("", culprit.Text("metadata", "namespace")),
				},
				File: evaluator.FileRef{Path: pick("", culprit.Path)},
			}
			var want []krm.Location
			for _, r := range all {
				if fits(result, r) {
					want = append(want, krm.Location{Path: filepath.Join(dir, r.File()), Line: r.Node.Content[0].Line})
				}
			}
			results := []krm.Result{{Result: result}}
			new(krm.SourceFinder).Locate(t.Context(), results, slices.Concat(all, all), nil)
			equal(t, results[0].Locations, want)
		}
	}
}

func fits(result evaluator.Result, r *krm.Resource) bool {
	ref := result.ResourceRef
	is := func(stated, actual string) bool { return stated == "" || stated == actual }
	hasType := is(ref.APIVersion, r.Text("apiVersion")) && is(ref.Kind, r.Text("kind"))
	hasName := is(ref.Name, r.Text("metadata", "name")) && is(ref.Namespace, r.Text("metadata", "namespace"))
	return hasType && hasName && is(result.File.Path, r.Path)
}

func TestANamesakeInAnotherNamespaceDoesNotFit(t *testing.T) {
	all := must(read(create(t, files{"dev.yaml": head + "  namespace: dev\n"}))).Resources
	results := []krm.Result{{Result: evaluator.Result{ResourceRef: evaluator.ResourceRef{Name: "a", Namespace: "prod"}}}}
	new(krm.SourceFinder).Locate(t.Context(), results, all, all)
	equal(t, results[0].Locations, nil)
}

func TestLocatePrefersWhatTheFunctionSaw(t *testing.T) {
	all := must(read(create(t, files{"a.yaml": head, "b.yaml": head + "---\n" + head, "c.yaml": thing("c")}))).Resources
	made := krm.NewResource(all[0].Node, "", "new.yaml")
	for name, c := range map[string]struct {
		result evaluator.Result
		want   []string
	}{
		"a name":       {evaluator.Result{ResourceRef: evaluator.ResourceRef{Name: "a"}}, []string{"b.yaml:1", "b.yaml:6", "step"}},
		"an index":     {evaluator.Result{File: evaluator.FileRef{Path: "b.yaml", HasIndex: true}}, []string{"b.yaml:1"}},
		"not sent":     {evaluator.Result{ResourceRef: evaluator.ResourceRef{Name: "c"}}, []string{"c.yaml:1"}},
		"another kind": {evaluator.Result{ResourceRef: evaluator.ResourceRef{Name: "a", Kind: "Other"}}, []string{"step"}},
	} {
		t.Run(name, func(t *testing.T) {
			results := []krm.Result{{Result: c.result}}
			new(krm.SourceFinder).Locate(t.Context(), results, []*krm.Resource{all[1], all[2], made}, all)
			var got []string
			for _, location := range results[0].LocationsOr(krm.Location{Path: "step"}) {
				got = append(got, path.Base(filepath.ToSlash(location.String())))
			}
			equal(t, got, c.want)
		})
	}
}
