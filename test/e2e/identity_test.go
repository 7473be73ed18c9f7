package e2e

import (
	"fmt"
	"os"
	"regexp"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

func TestATagIsCheckedWhereNoPodMayBeAdded(t *testing.T) {
	u := parallelUser(t)
	dev, _ := u.pushProbe("fn:dev", edition("1"))
	u.kubectl("create", "quota", "one", "--hard", "pods=1")
	eval := func() string { return u.fn("eval", "pkg", "-i", dev, "--", "env=EDITION").said("env") }
	equal(u, []string{eval(), eval()}, []string{"1", "1"})
	u.pushProbe("fn:dev", edition("2"))
	equal(u, eval(), "2")
}

func TestAnEvaluatorMustRunTheSameCode(t *testing.T) {
	u := parallelUser(t)
	dev, _ := u.pushProbe("fn:dev", v1.Config{Entrypoint: []string{"/probe"}})
	u.kubectl("run", "lenient", "--image", dev, "-l", evaluatorLabel, "--", "--warn-only")
	u.kubectl("run", "plain", "--image", dev, "-l", evaluatorLabel+",kind=plain")
	u.kubectl("wait", "--for", "condition=Ready", "pods", "--all")
	for range 4 {
		u.fn("eval", "pkg", "-i", dev, "--use-evaluators", "-v").ok("Pod: plain")
	}
	u.fn("eval", "pkg", "-i", dev, "--use-evaluators=kind!=plain", "-v").ok("Pod: fn-")

	u.pushProbe("fn:dev", edition("2"))
	equal(u, u.fn("eval", "pkg", "-i", dev, "--use-evaluators", "--", "env=EDITION").said("env"), "2")
	u.fn("eval", "pkg", "-i", dev, "--use-evaluators", "--image-pull-policy", "IfNotPresent", "-v").ok("Pod: plain")
}

func TestOneRenderOfKptUsesOneVersion(t *testing.T) {
	needKpt(t)
	for _, how := range []string{"under shim", "installed"} {
		t.Run(how, func(t *testing.T) {
			u := parallelUser(t)
			render := []string{plugin, "shim", "--"}
			if how == "installed" {
				u.fn("shim", "--install", "tools").ok()
				render = []string{"env", "PATH=" + u.dir + "/tools:" + os.Getenv("PATH")}
			}
			render = append(render, "kpt", "fn", "render", "pkg", "--allow-exec")
			dev, _ := u.pushProbe("fn:dev", edition("1"))
			step := "{image: '" + dev + "', configMap: {env: EDITION}}"
			u.write("pkg/Kptfile", kptfile("mutators: ["+step+", {exec: sh "+u.dir+"/gate}, "+step+"]"))
			u.write("gate", "cd "+u.dir+"; touch reached; timeout 120 sh -c 'until [ -e open ]; do sleep 0.1; done'; cat")

			job := u.start(render...)
			u.await("the first step", func() bool {
				_, err := os.Stat(u.dir + "/reached")
				return err == nil
			})
			u.pushProbe("fn:dev", edition("2"))
			equal(u, u.fn("eval", "pkg", "-i", dev, "--", "env=EDITION").said("env"), "2")
			u.write("open", "")
			editions := regexp.MustCompile(`env=\d`)
			equal(u, editions.FindAllString(job.wait().ok().stderr, -1), []string{"env=1", "env=1"})
			equal(u, editions.FindAllString(u.run(render...).ok().stderr, -1), []string{"env=2", "env=2"})
		})
	}
}

func TestBothPipelinesOfAChartUseOneVersion(t *testing.T) {
	eachHelm(t, func(u *user) {
		dev, _ := u.pushProbe("fn:dev", edition("1"))
		u.write("chart/pipeline/Kptfile", kptfile("mutators: [{image: '"+dev+"', configMap: {sleep: 5s}}]"))
		u.write("policy/Kptfile", kptfile("validators: [{image: '"+dev+"', configMap: {1env: EDITION, 2exit: '1'}}]"))
		u.fn("shim", "--install", "bin", "--helm-pipeline", "policy").ok()

		job := u.start("sh", "-c", "PATH=$PWD/bin:$PATH; helm template chart")
		u.await("the chart's step", func() bool { return len(u.pods()) > 0 })
		u.pushProbe("fn:dev", edition("2"))
		job.wait().fails("env=1")
	})
}

func TestAFreshPodGoesWhenThePipeCloses(t *testing.T) {
	u := parallelUser(t)
	u.write("pkg/many.yaml", smallResources(3000))
	u.run("bash", "-o", "pipefail", "-c", `"$0" eval pkg -q -i "$1" --fresh -o unwrap | head -1`, plugin, busyboxImage).
		exits(141).lacks("error")
	equal(u, len(u.pods()), 0)
}

func TestShimSkipsAnEmptyKubeconfigEntry(t *testing.T) {
	u := parallelUser(t).with("KUBECONFIG=:" + os.Getenv("KUBECONFIG"))
	u.piping(string(request("", "say=hi").GetResourceList())).fn("shim", "--", "docker", "run", "--rm", "-i", probeImage).
		ok("say=hi")
}

func TestDisconnectEndsAStoppedProcess(t *testing.T) {
	u := parallelUser(t).keeping()
	u.fn("list").ok()
	pid := u.keeper()
	u.must(syscall.Kill(pid, syscall.SIGSTOP))
	u.fn("disconnect").ok(fmt.Sprintf("(process %d)", pid))
	u.await("the process to end", func() bool { return len(u.keepers()) == 0 })
}
