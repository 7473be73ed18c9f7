package krm_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
)

const deployment = `# The shop's front end.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web-%d
  labels:
    app: web
spec:
  replicas: 1 # kpt-set: ${replicas}
  selector:
    matchLabels:
      app: web
  template:
    metadata:
      labels:
        app: web
    spec:
      containers:
      - name: web
        image: nginx:1.27
        ports:
        - containerPort: 80
`

// BenchmarkRender measures all that a render does with YAML: it reads a package, calls functions, and plans the write.
func BenchmarkRender(b *testing.B) {
	edit := func(before, after string) function {
		return func(list []byte) []byte { return bytes.ReplaceAll(list, []byte(before), []byte(after)) }
	}
	threeEdits := []function{
		edit("replicas: 1", "replicas: 2"),
		edit("app: web", "app: shop"),
		edit("\n    name: web", "\n    namespace: shop\n    name: web"),
	}
	for name, test := range map[string]struct {
		files, perFile int
		steps          []function
	}{
		"small":          {files: 10, perFile: 1, steps: threeEdits},
		"small, settled": {files: 10, perFile: 1, steps: []function{identity, identity, identity}},
		"large":          {files: 200, perFile: 100, steps: threeEdits[:1]},
	} {
		b.Run(name, func(b *testing.B) {
			content := files{}
			for i := range test.files * test.perFile {
				content[fmt.Sprintf("%d.yaml", i/test.perFile)] += "---\n" + fmt.Sprintf(deployment, i)
			}
			dir := create(b, content)
			b.ReportAllocs()
			for b.Loop() {
				tree := must(read(dir))
				resources := tree.Resources
				for _, step := range test.steps {
					resources = must(call(resources, step))
				}
				if changes := must(tree.Plan(resources, true)); (len(changes) == 0) != strings.HasSuffix(name, "settled") {
					b.Fatalf("%d files changed", len(changes))
				}
			}
		})
	}
}
