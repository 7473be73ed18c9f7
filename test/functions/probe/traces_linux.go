package main

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const traceAttribute = "user.trace"

func eachFile(visit func(path string, entry fs.DirEntry)) {
	_ = filepath.WalkDir("/", func(path string, entry fs.DirEntry, err error) error {
		if path == "/proc" || path == "/sys" {
			return filepath.SkipDir
		}
		if err == nil && (entry.IsDir() || entry.Type().IsRegular()) {
			visit(path, entry)
		}
		return nil
	})
}

// scribble writes a word wherever it can, and returns those places.
func scribble(word string) (places []string) {
	eachFile(func(path string, entry fs.DirEntry) {
		name, flags := path, os.O_WRONLY|os.O_APPEND
		if entry.IsDir() {
			name, flags = filepath.Join(path, word), os.O_WRONLY|os.O_CREATE
		}
		_ = unix.Setxattr(path, traceAttribute, []byte(word), 0)
		file, err := os.OpenFile(name, flags, 0o600)
		if err == nil && filepath.Base(path) != word {
			_, _ = file.WriteString(word)
			_ = file.Close()
			places = append(places, path)
		}
	})
	_, _ = unix.SysvShmGet(1, 4096, unix.IPC_CREAT|0o600)
	_, _, _ = unix.Syscall(unix.SYS_MSGGET, 1, unix.IPC_CREAT|0o600, 0)
	_, _, _ = unix.Syscall(unix.SYS_SEMGET, 1, 1, unix.IPC_CREAT|0o600)
	return places
}

// search returns the places that have the word, and the kinds of System V object that exist.
func search(word string) (places []string) {
	eachFile(func(path string, entry fs.DirEntry) {
		var content []byte
		if info, err := entry.Info(); err == nil && info.Size() < 1<<20 {
			content, _ = os.ReadFile(path)
		}
		_, err := unix.Getxattr(path, traceAttribute, nil)
		if err == nil || filepath.Base(path) == word || bytes.Contains(content, []byte(word)) {
			places = append(places, path)
		}
	})
	for _, kind := range []string{"shm", "msg", "sem"} {
		if table, _ := os.ReadFile("/proc/sysvipc/" + kind); strings.Count(string(table), "\n") > 1 {
			places = append(places, kind)
		}
	}
	slices.Sort(places)
	return places
}
