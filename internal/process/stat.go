package process

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// A Stat is what Linux tells of any process.
type Stat struct {
	// Name is the program's file name, cut to 15 bytes.
	Name   string
	Parent int
	// Started counts clock ticks since the boot. It tells apart the processes that have had one id.
	Started string
}

// StatOf returns the zero value for a process that has ended, and on a system that has no /proc.
func StatOf(pid int) Stat {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	_, line, _ := strings.Cut(string(text), "(")
	end := strings.LastIndexByte(line, ')') // the name may hold any character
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
