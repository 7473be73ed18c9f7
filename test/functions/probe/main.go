//go:build linux

// Command probe is the function of the end-to-end tests. It does what the keys
// of its config's data say, reports on stderr, and then writes its input back.
// The keys are taken in sorted order, and digits in front of one only sort it.
package main

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"sigs.k8s.io/yaml"
)

func main() {
	if len(os.Args) == 2 && os.Args[1] == "linger" {
		time.Sleep(time.Hour)
	}
	if len(os.Args) == 2 && os.Args[1] == "--help" {
		fmt.Println("Usage: give the probe its orders in a ConfigMap")
		return
	}
	if len(os.Args) == 4 && os.Args[1] == "relay" {
		relay(os.Args[2], os.Args[3])
	}
	input, err := io.ReadAll(os.Stdin)
	if err != nil {
		panic(err)
	}
	p := probe{output: input}
	_, config, _ := bytes.Cut(input, []byte("\nfunctionConfig:\n"))
	var parsed struct{ Data map[string]string }
	if err := yaml.Unmarshal(config, &parsed); err != nil {
		panic(err)
	}
	for _, key := range slices.Sorted(maps.Keys(parsed.Data)) {
		p.do(strings.TrimLeft(key, "0123456789"), parsed.Data[key])
	}
	_, _ = os.Stdout.Write(p.output)
	os.Exit(p.status)
}

// relay is a mesh's proxy.
//
//nolint:noctx // it lasts as long as its container
func relay(from, to string) {
	listener, err := net.Listen("tcp", from)
	for err == nil {
		var in net.Conn
		if in, err = listener.Accept(); err != nil {
			break
		}
		if out, err := net.Dial("tcp", to); err != nil {
			_ = in.Close()
		} else {
			report("relaying", in.RemoteAddr())
			go func() { _, _ = io.Copy(out, in); _ = out.Close() }()
			go func() { _, _ = io.Copy(in, out); _ = in.Close() }()
		}
	}
	panic(err)
}

type probe struct {
	output []byte
	status int
}

func report(key string, values ...any) {
	fmt.Fprintf(os.Stderr, "%s=%s", key, fmt.Sprintln(values...))
}

func (p *probe) do(action, arg string) {
	number, _ := strconv.Atoi(arg)
	switch action {
	case "exit":
		p.status = number
	case "print":
		p.output = []byte(arg)
	case "result":
		p.output = fmt.Appendf(p.output, "results:\n- message: %s\n  severity: error\n", arg)
	case "replace":
		from, to, _ := strings.Cut(arg, "/")
		p.output = bytes.ReplaceAll(p.output, []byte(from), []byte(to))
	case "say":
		report(action, arg)
	case "sleep":
		d, _ := time.ParseDuration(arg)
		time.Sleep(d)
	case "allocate":
		report(action, len(bytes.Repeat([]byte{1}, number<<20)))
	case "write":
		name, content, _ := strings.Cut(os.ExpandEnv(arg), "<")
		report(action, os.WriteFile(name, []byte(content), 0o600))
	case "scribble":
		report(action, scribble(arg))
	case "search":
		report(action, search(arg))
	case "daemon":
		cmd := exec.Command(os.Args[0], "linger") //nolint:noctx // it is meant to outlive this process
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		report(action, cmd.Start())
	default:
		look(action, arg)
	}
}

func look(action, arg string) {
	switch action {
	case "argv":
		report(action, fmt.Sprintf("%q", os.Args))
	case "env":
		report(action, os.Getenv(arg))
	case "id":
		report(action, os.Getuid(), os.Getgid())
	case "host":
		name, _ := os.Hostname()
		report(action, name)
	case "cwd":
		dir, _ := os.Getwd()
		report(action, dir)
	case "glob":
		names, _ := filepath.Glob(os.ExpandEnv(arg))
		report(action, names)
	case "mode":
		info, err := os.Stat(arg)
		if err != nil {
			report(action, err)
			return
		}
		report(action, info.Mode())
	case "read":
		content, err := os.ReadFile(os.ExpandEnv(arg))
		report(action, string(content), err)
	case "dial":
		_, err := net.DialTimeout("tcp", arg, 2*time.Second) //nolint:noctx // the process is about to end
		report(action, err)
	}
}
