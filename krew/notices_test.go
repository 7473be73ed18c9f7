package main

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func TestNoticesCoverWhatIsLinked(t *testing.T) {
	content, err := notices(platform{runtime.GOOS, runtime.GOARCH})
	if err != nil {
		t.Fatal(err)
	}
	text := string(content)
	for _, want := range []string{
		"= golang.org/x/sys@v", "= k8s.io/client-go@v",
		"= sigs.k8s.io/controller-runtime@v", // the last is in the webhook's image alone
		"/NOTICE.txt\n", "/third_party/forked/golang/LICENSE\n", "Permission is hereby granted",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("the notices lack %q", want)
		}
	}
	for _, unwanted := range []string{"= github.com/kubectl-fnrunner/", "/pkg/mod/"} {
		if strings.Contains(text, unwanted) {
			t.Errorf("the notices have %q", unwanted)
		}
	}
}

func TestCodeWithoutALicenceStopsTheRelease(t *testing.T) {
	root := t.TempDir()
	if err := os.WriteFile(filepath.Join(root, "license_test.go"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := licencesOf([]linkedPackage{{Dir: root, Module: module{Dir: root}}})
	if err == nil || !strings.Contains(err.Error(), "no licence file in "+root) {
		t.Errorf("got %v, want an error that names the directory", err)
	}
}
