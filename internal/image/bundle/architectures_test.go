package bundle

import (
	"maps"
	"os"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
)

func TestTheWrapperHasMoreArchitecturesThanTheServers(t *testing.T) {
	binaries := t.TempDir()
	err := os.CopyFS(binaries, fstest.MapFS{"arm64/" + AllProgram: {}, "arm64/" + WrapperProgram: {}, "amd64/" + WrapperProgram: {}})
	if err != nil {
		t.Fatal(err)
	}
	images, err := Build(binaries, []string{"arm64"})
	if err != nil {
		t.Fatal(err)
	}

	servers, serversErr := images.Architectures()
	wrappers, wrappersErr := images.WrapperArchives()

	got := [][]string{servers, slices.Sorted(maps.Keys(wrappers))}
	if diff := cmp.Diff([][]string{{"arm64"}, {"amd64", "arm64"}}, got); diff != "" || serversErr != nil || wrappersErr != nil {
		t.Error(diff, serversErr, wrappersErr)
	}
}
