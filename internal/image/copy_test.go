package image

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// A seeded series of pushes and copies must never give the copy's tag a digest that the source's tag has left behind.
func TestCopyNeverMovesATagToAnOldDigest(t *testing.T) {
	host := serve(t, v1.Config{}, nil)
	resolver := NewResolver(Options{})
	for seed := range uint64(8) {
		random := rand.New(rand.NewPCG(seed, 0))
		source := fmt.Sprintf("%s/source%d", host, seed)
		copyOf := func(suffix string) Ref { return must(Parse(fmt.Sprintf("%s/copy%d%s", host, seed, suffix))) }
		pushed := []string{push(t, source+":dev", "0")}
		want := ""
		for range 10 {
			latest := pushed[len(pushed)-1]
			pinned := pushed[random.IntN(len(pushed))]
			suffix := []string{":dev", ":dev@" + pinned, ":dev@" + pinned, "@" + pinned, ""}[random.IntN(5)]
			if suffix == "" {
				pushed = append(pushed, push(t, source+":dev", fmt.Sprint(len(pushed))))
				continue
			}
			must(0, resolver.Copy(t.Context(), must(Parse(source+suffix)), copyOf(suffix)))
			if suffix == ":dev" || (want == "" && suffix == ":dev@"+latest) {
				want = latest
			}
			if got, _ := resolver.Digest(t.Context(), copyOf(":dev")); got != want {
				t.Fatalf("seed %d: after a copy of %s, the tag names %q, want %q", seed, suffix, got, want)
			}
			if suffix == ":dev" || want == pinned {
				continue
			}
			tags := must(resolver.Tags(t.Context(), copyOf("")))
			if !slices.Contains(tags, "pinned-"+strings.TrimPrefix(pinned, "sha256:")) {
				t.Fatalf("seed %d: the copy of %s has none of the tags %q", seed, suffix, tags)
			}
		}
	}
}

func TestCopyLeavesATagThatItCannotRead(t *testing.T) {
	host := serve(t, v1.Config{}, func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodHead && r.URL.Path == "/v2/copy/manifests/dev" {
			w.WriteHeader(http.StatusForbidden)
			return false
		}
		return true
	})
	suffix := ":dev@" + push(t, host+"/source:dev", "1")
	resolver := NewResolver(Options{})
	must(0, resolver.Copy(t.Context(), must(Parse(host+"/source"+suffix)), must(Parse(host+"/copy"+suffix))))
	if tags := must(resolver.Tags(t.Context(), must(Parse(host+"/copy")))); len(tags) != 1 || tags[0] == "dev" {
		t.Errorf("the copy has the tags %q", tags)
	}
}
