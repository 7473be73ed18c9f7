package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
)

// Each command in the script runs two steps of one image, and the tag moves between them.
func TestEachRendererOfAScriptIsOneCommand(t *testing.T) {
	needKpt(t)
	const docker = `docker run --rm -i --network none --user nobody --security-opt=no-new-privileges "$IMAGE" <request`
	for name, c := range map[string]struct {
		command string
		want    string
	}{
		"a renamed kpt through a script": {
			command: `cp "$(command -v kpt)" renamed; export SHIM=$(command -v docker); PATH=$PWD/wrap:$PATH ./renamed fn render pkg --allow-exec`,
			want:    "1 1 2",
		},
		"kustomize": {
			command: tool("HELM4", "kustomize") + " build --enable-alpha-plugins --enable-exec k",
			want:    "1 1 2",
		},
		"the script's own calls": {command: docker + "; ./gate </dev/null; " + docker, want: "1 2 2"},
	} {
		t.Run(name, func(t *testing.T) {
			u := parallelUser(t)
			dev, _ := u.pushProbe("fn:dev", edition("1"))
			u.write("request", string(request("", "env=EDITION").GetResourceList()))
			u.write("wrap/docker", "#!/bin/sh\n\"$SHIM\" \"$@\"; exit $?\n")
			u.write("gate", "#!/bin/sh\ncd "+u.dir+"; touch reached; timeout 120 sh -c 'until [ -e open ]; do sleep 0.1; done'; cat\n")
			step := "{image: '" + dev + "', configMap: {env: EDITION}}"
			u.write("pkg/Kptfile", kptfile("mutators: ["+step+", {exec: "+u.dir+"/gate}, "+step+"]"))
			u.write("k/cm.yaml", configMap)
			u.write("k/kustomization.yaml", "resources: [cm.yaml]\ntransformers: [0.yaml, 1.yaml, 2.yaml]\n")
			container := "container: {image: '" + dev + "'}"
			for i, function := range []string{container, "exec: {path: " + u.dir + "/gate}", container} {
				u.write(fmt.Sprintf("k/%d.yaml", i), fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, data: {env: EDITION}, "+
					"metadata: {name: fn%d, annotations: {config.kubernetes.io/function: %q}}}", i, function))
			}

			job := u.with("IMAGE="+dev).start(plugin, "shim", "--", "sh", "-ec", "chmod +x gate wrap/docker; "+c.command+"; "+docker)
			u.await("the first step", func() bool {
				_, err := os.Stat(u.dir + "/reached")
				return err == nil
			})
			u.pushProbe("fn:dev", edition("2"))
			u.write("open", "")
			editions := regexp.MustCompile(`env=\d`).FindAllString(job.wait().ok().stderr, -1)
			equal(u, strings.ReplaceAll(strings.Join(editions, " "), "env=", ""), c.want)
		})
	}
}
