package process

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// A Stat holds some fields of a process's /proc/PID/stat.
type Stat struct {
	// Name is the program's file name, cut to 15 bytes.
	Name   string
	Parent int
	// Started counts clock ticks since the boot. It tells apart two processes that had the same pid.
	Started string
}

// StatOf reads a process's Stat. It returns the zero value if the process has ended or the system has no /proc.
func StatOf(pid int) Stat {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	_, line, _ := strings.Cut(string(text), "(")
	end := strings.LastIndexByte(line, ')') // The name may contain parentheses.
	fields := strings.Fields(line[end+1:])
	// These are the fields 4 and 22 of proc_pid_stat(5).
	const parent, started = 1, 19
	if end < 0 || len(fields) <= started {
		return Stat{}
	}
	stat := Stat{Name: line[:end], Started: fields[started]}
	stat.Parent, _ = strconv.Atoi(fields[parent])
	return stat
}
