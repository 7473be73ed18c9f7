package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"k8s.io/client-go/rest"
)

func TestEvalChangesOneLineAndReusesItsPod(t *testing.T) {
	u := parallelUser(t)
	u.run("kubectl", "fnrunner", "eval", "pkg", "--image", catalog+"/set-namespace:latest", "--", "namespace=staging").
		ok("[PASS]", "[info]")
	equal(u, u.read("pkg/cm.yaml"), strings.Replace(configMap, "old", "staging", 1))
	pod := u.onlyPod()
	equal(u, pod.Spec.InitContainers[0].Image, wrapperImage)

	u.write("config.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: c}\ndata: {namespace: prod}\n")
	want := strings.Replace(configMap, "old", "prod", 1)
	eval := []string{"eval", "-i", "set-namespace", "--fn-config", "config.yaml"}
	equal(u, u.fn(append(eval, "pkg", "-o", "unwrap")...).ok().stdout, want)
	equal(u, u.piping(configMap).fn(append(eval, "-", "-o", "unwrap")...).ok().stdout, want)
	u.fn(append(eval, "pkg", "-o", "stdout")...).ok("kind: ResourceList", "internal.config.kubernetes.io/path: 'cm.yaml'")
	u.fn(append(eval, "pkg", "-o", "out")...).ok()
	equal(u, u.read("out/cm.yaml"), want)
	equal(u, u.read("pkg/cm.yaml"), strings.Replace(configMap, "old", "staging", 1))
	equal(u, u.onlyPod().UID, pod.UID)
}

func TestArgvAndNames(t *testing.T) {
	for _, c := range []struct {
		name, image string
		config      v1.Config
		want        []string
	}{
		{"entrypoint and cmd", "both:v1", v1.Config{Entrypoint: []string{"/probe", "a"}, Cmd: []string{"b c"}},
			[]string{"/probe", "a", "b c"}},
		{"cmd alone", "9-lives.x:RC_1", v1.Config{Cmd: []string{"/probe", "--"}}, []string{"/probe", "--"}},
		{
			"dollars", strings.Repeat("long_", 20) + "name:" + strings.Repeat("T", 100),
			v1.Config{Entrypoint: []string{"/probe", "$$", "$(FNRUNNER_CONCURRENCY)"}, Cmd: []string{"$$(X)$"}},
			[]string{"/probe", "$$", "$(FNRUNNER_CONCURRENCY)", "$$(X)$"},
		},
		{"digest", "pinned:v1", v1.Config{Entrypoint: []string{"/probe"}}, []string{"/probe"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			u := parallelUser(t)
			ref, digest := u.pushProbe(c.image, c.config)
			if c.name == "digest" {
				ref = strings.TrimSuffix(ref, ":v1") + "@" + digest
			}
			equal(u, u.fn("eval", "pkg", "-i", ref, "--", "argv=").said("argv"), fmt.Sprintf("%q", c.want))
			equal(u, u.onlyPod().Spec.Containers[0].Image, strings.TrimSuffix(ref, "@"+digest)+"@"+digest)
		})
	}
}

func TestTwentyPluginsShareOneColdPod(t *testing.T) {
	u := parallelUser(t)
	var jobs []job
	for i := range 20 {
		jobs = append(jobs,
			u.start(plugin, "eval", "pkg", "-i", "set-namespace", "-o", "unwrap", "--", fmt.Sprintf("namespace=ns%d", i)))
	}
	for i, job := range jobs {
		equal(u, job.wait().ok().stdout, strings.Replace(configMap, "old", fmt.Sprintf("ns%d", i), 1))
	}
	equal(u,
		u.kubectl("get", "events", "--field-selector", "reason=Scheduled", "-o", "jsonpath={.items[*].involvedObject.uid}"),
		string(u.onlyPod().UID))
}

func TestColdStartShowsItsStagesOnATerminal(t *testing.T) {
	u := parallelUser(t)
	u.with("TERM=xterm", "NO_COLOR=1", "IMAGE="+probeImage).run("script", "-qec", `kubectl-fnrunner eval pkg -i "$IMAGE"`, "/dev/null").
		ok(": scheduling", ": pulling", ": starting", "\r\x1b[K[PASS]")
	u.probe("--ttl", "5m").ok().lacks("scheduling")
}

func TestPortForwardFallsBackToSPDY(t *testing.T) {
	u := parallelUser(t)
	server, err := url.Parse(config.Host)
	u.must(err)
	plain := rest.CopyConfig(config)
	plain.NextProtos = []string{"http/1.1"}
	proxy := httputil.NewSingleHostReverseProxy(server)
	proxy.Transport, err = rest.TransportFor(plain)
	u.must(err)
	var refused, upgraded atomic.Int32
	old := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if upgrade := r.Header.Get("Upgrade"); upgrade == "websocket" {
			refused.Add(1)
			http.Error(w, "this proxy knows no WebSocket", http.StatusBadRequest)
			return
		} else if upgrade != "" {
			upgraded.Add(1)
		}
		proxy.ServeHTTP(w, r)
	}))
	defer old.Close()
	equal(u, u.probe("--server", old.URL, "--", "say=hello").said("say"), "hello")
	equal(u, refused.Load() > 0 && upgraded.Load() > 0, true)
}

func TestLargePackage(t *testing.T) {
	u := parallelUser(t)
	file := func(i int, word string) string {
		return fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: c%d\ndata:\n  word: %s\n  blob: %s\n", i, word,
			strings.Repeat("x", 2<<20))
	}
	for i := range 10 {
		u.write(fmt.Sprintf("pkg/%d.yaml", i), file(i, "before"))
	}
	u.probe("--", "replace=before/after").ok()
	for i := range 10 {
		equal(u, u.read(fmt.Sprintf("pkg/%d.yaml", i)) == file(i, "after"), true)
	}
}

func TestMovedTagIsNoticed(t *testing.T) {
	u := parallelUser(t)
	seen := func(ref string, flags ...string) string {
		return u.fn(append(append([]string{"eval", "pkg", "-i", ref}, flags...), "--", "env=EDITION")...).said("env")
	}
	dev, _ := u.pushProbe("fn:dev", edition("1"))
	release, _ := u.pushProbe("fn:v1.0.0", edition("1"))
	equal(u, seen(dev), "1")
	equal(u, seen(release), "1")
	u.pushProbe("fn:dev", edition("2"))
	u.pushProbe("fn:v1.0.0", edition("2"))
	equal(u, seen(dev), "2")
	equal(u, seen(release), "1")
	equal(u, seen(release, "--image-pull-policy", "always"), "2")
	equal(u, len(u.pods()), 2)

	equal(u, seen(dev, "--wrapper-image", wrapperImage, "--network"), "2")
	u.pushProbe("fn:dev", edition("3"))
	equal(u, seen(dev, "--wrapper-image", wrapperImage, "--network"), "3")
}
