package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// keeping returns the user with --keep-connection, and background processes that are its own.
func (u *user) keeping() *user {
	dir, err := os.MkdirTemp("/tmp", "keep") // a socket's path must be short
	u.must(err)
	u = u.with("XDG_RUNTIME_DIR="+dir, "FNRUNNER_KEEP_CONNECTION=5m")
	u.Cleanup(func() {
		for _, pid := range u.keepers() {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		_ = os.RemoveAll(dir)
	})
	return u
}

func (u *user) runtimeDir() (dir string) {
	for _, variable := range u.env {
		if value, ok := strings.CutPrefix(variable, "XDG_RUNTIME_DIR="); ok {
			dir = value
		}
	}
	return dir
}

// keepers returns the ids of the user's background processes.
func (u *user) keepers() (pids []int) {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		argv, _ := os.ReadFile(file)
		if strings.HasPrefix(string(argv), "kubectl-fnrunner\x00keep-connection-server\x00"+u.runtimeDir()+"/") {
			pid, _ := strconv.Atoi(strings.Split(file, "/")[2])
			pids = append(pids, pid)
		}
	}
	return pids
}

func (u *user) keeper() int {
	u.Helper()
	pids := u.keepers()
	if len(pids) != 1 {
		u.Fatalf("want one background process, and there are %v", pids)
	}
	return pids[0]
}

func (u *user) logins() int { return strings.Count(u.read("logins"), "\n") }

func (l *link) connections() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.conns) / 2
}

func TestKeptConnection(t *testing.T) {
	l := new(link)
	u := parallelUser(t).withLogin("true").over(l).keeping()
	u.with("FNRUNNER_KEEP_CONNECTION=").probe().ok()
	equal(u, len(u.keepers()), 0)

	// A process that held any of these would keep cat from ending.
	u.run("sh", "-c", `"$0" eval pkg -i "$1" 2>&1 3>&1 | cat`, plugin, probeImage).ok("[PASS]")
	pid := u.keeper()
	connections := l.connections()
	u.probe("--", "say=again").ok("say=again")
	u.probe("--", "exit=3").fails("Exit code: 3")
	u.fn("list").ok("probe")
	equal(u, []int{u.logins(), l.connections() - connections, u.keeper()}, []int{2, 0, pid})
	u.probe("--timeout", "1s", "--", "sleep=1h").fails("timed out after 1s", "raise --timeout")
	u.probe("--network").ok()
	equal(u, u.logins(), 2)
	// Its credential plugin may by now be another account's.
	u.with("FNRUNNER_KEEP_CONNECTION=").fn("list").ok("probe")
	equal(u, u.logins(), 3)
	u.probe("--keep-connection", "0").ok()
	equal(u, u.logins(), 4)

	doctor := u.fn("doctor").ok(fmt.Sprint("kept by process ", pid), "idle for 5m").stdout
	socket := regexp.MustCompile(`at (\S+\.sock)`).FindStringSubmatch(doctor)[1]
	equal(u, u.run("stat", "-c", "%a", filepath.Dir(socket), socket).stdout, "700\n600\n")

	u.Log("each impersonation and each login's environment has its own")
	u.probe("--as", "nobody").fails("impersonate")
	u.with("AWS_PROFILE=other").probe().ok()
	equal(u, len(u.keepers()), 3)
	u.run("kubectl", "config", "rename-context", strings.TrimSpace(u.kubectl("config", "current-context")), "other").ok()
	u.probe().ok()
	u.fn("disconnect").ok(`disconnected from context "other"`, "3 connection(s) are kept for other contexts")
	u.fn("disconnect", "--all").ok(fmt.Sprintf("(process %d)", pid))
	u.await("the processes to end", func() bool { return len(u.keepers()) == 0 })
	u.fn("disconnect").ok("No connection is kept")

	u.Log("it ends when idle, and not during a call")
	u.probe("--keep-connection", "1s", "--", "sleep=2s").ok()
	u.await("the process to end", func() bool { return len(u.keepers()) == 0 })
	equal(u, u.run("ls", "-A", filepath.Dir(socket)).stdout, "")

	u.must(os.Chmod(filepath.Dir(socket), 0o777))
	u.probe().ok("the connection is not kept", "only you can use")
	u.probe("--keep-connection", "10").fails(`"10" must be a time such as 10m`)
}

func TestKeptConnectionNoticesChanges(t *testing.T) {
	admin := parallelUser(t)
	u := admin.as("ci", "fnrunner-user").keeping()
	dev, _ := u.pushProbe("fn:dev", edition("1"))
	eval := func(order string) string {
		key, _, _ := strings.Cut(order, "=")
		return u.fn("eval", "pkg", "-i", dev, "--", order).said(key)
	}
	equal(u, []string{eval("env=EDITION"), eval("env=EDITION")}, []string{"1", "1"})
	u.pushProbe("fn:dev", edition("2"))
	equal(u, eval("env=EDITION"), "2")

	for _, colour := range []string{"red", "blue"} {
		admin.apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: kpt-function-eval-pod-template},
  data: {overlays: "containers: [{name: function, env: [{name: COLOUR, value: ` + colour + `}]}]"}}`)
		equal(u, []string{eval("env=COLOUR"), eval("env=COLOUR")}, []string{colour, colour})
	}
	admin.kubectl("delete", "configmap", "kpt-function-eval-pod-template")
	equal(u, eval("env=COLOUR"), "")
	admin.kubectl("delete", "pods", "--all", "--force")
	equal(u, eval("env=EDITION"), "2")

	u.Log("the right to port-forward alone is taken away")
	admin.kubectl("create", "role", "less", "--verb", "get,list,watch,create,delete", "--resource", "pods,configmaps")
	admin.kubectl("create", "rolebinding", "less", "--role", "less", "--serviceaccount", u.ns+":ci")
	u.probe().ok()
	admin.kubectl("delete", "rolebinding", "ci")
	u.await("the kept tunnel to be given up", func() bool {
		time.Sleep(time.Second)
		return u.probe().status != 0
	})
	u.probe().fails("pods/portforward")
	u.keeper()
}

func TestKeptConnectionIsDoneWithout(t *testing.T) {
	l := new(link)
	u := parallelUser(t).withLogin("true").over(l).keeping()
	for _, fault := range []struct {
		signal syscall.Signal
		flags  []string
	}{{syscall.SIGKILL, nil}, {syscall.SIGSTOP, nil}, {syscall.SIGKILL, []string{"--network"}}} {
		u.probe(fault.flags...).ok()
		logins := u.logins()
		pid := u.keeper()
		job := u.startProbe(append(fault.flags, "--", "1sleep=4s", "2say=done")...)
		u.with("FNRUNNER_KEEP_CONNECTION=0", "KUBECONFIG="+os.Getenv("KUBECONFIG")).awaitBusy()
		u.must(syscall.Kill(pid, fault.signal))
		job.wait().ok("say=done")
		equal(u, u.logins(), logins)
		u.probe().ok()
		_ = syscall.Kill(pid, syscall.SIGCONT)
		u.await("one process", func() bool { return len(u.keepers()) == 1 && u.keepers()[0] != pid })
	}

	u.Log("its connections have died in silence")
	logins := u.logins()
	l.orphan()
	u.probe("--", "say=anew").ok("say=anew")
	u.probe().ok()
	equal(u, u.logins(), logins)
}

func TestKeptConnectionPassesOverAPodThatJustDied(t *testing.T) {
	u := parallelUser(t)
	entrypoint := "/probe died-" + u.ns
	u.probe("--entrypoint", entrypoint).ok()
	u.kubectl("wait", "--for", "condition=Ready", "pod", "--all")
	pid := u.wrapperPID("died-" + u.ns)
	distant := u.over(&link{delay: 15 * time.Millisecond}).keeping()
	// The kubelet takes up to a second to report it.
	u.must(syscall.Kill(pid, syscall.SIGKILL))
	distant.probe("--entrypoint", entrypoint, "--", "say=anew").ok("say=anew")
}

func TestShimLogsInOnce(t *testing.T) {
	needKpt(t)
	u := parallelUser(t).withLogin("true").keeping().with("FNRUNNER_KEEP_CONNECTION=")
	u.writePackage("p")
	u.fn("shim", "--", "kpt", "fn", "render", "p").ok("Successfully executed 3 function(s)")
	equal(u, u.logins(), 1)
	u.fn("shim", "--", "sh", "-c", `for p in 1 2 3 4; do cp -r p p$p; kpt fn render p$p & done; wait`).ok().lacks("FAIL")
	equal(u, u.logins(), 2)
	u.fn("shim", "--", "kpt", "version").ok()
	equal(u, []any{u.logins(), len(u.keepers()), u.run("ls", "-A", u.runtimeDir()).stdout}, []any{2, 0, ""})

	u.Log("a step of another user gets a connection of its own")
	u.fn("shim", "--", "sh", "-c", "kpt fn render p && FNRUNNER_AS=nobody kpt fn render p").fails("impersonate")

	u.fn("shim", "--keep-connection", "1m", "--", "kpt", "fn", "render", "p").ok()
	logins := u.logins()
	u.fn("shim", "--keep-connection", "1m", "--", "kpt", "fn", "render", "p").ok()
	u.fn("render", "p", "--keep-connection", "1m").ok()
	equal(u, []int{u.logins(), len(u.keepers())}, []int{logins, 1})
}

func TestTagIsCheckedOncePerCommand(t *testing.T) {
	u := parallelUser(t)
	latest, _ := u.pushProbe("fn:latest", edition("1"))
	step := "{image: '" + latest + "', configMap: {sleep: 1100ms}}"
	u.write("pkg/Kptfile", kptfile("mutators: ["+strings.Repeat(step+", ", 3)+step+"]"))
	u.fn("create", latest).ok()
	heads := func() int {
		log := u.read(filepath.Join(filepath.Dir(os.Getenv("KUBECONFIG")), "log", "registry.log"))
		return strings.Count(log, `"HEAD /v2/`+u.ns+`/fn/manifests`)
	}
	before := heads()
	u.fn("render", "pkg").ok()
	equal(u, heads()-before, 1)
}
