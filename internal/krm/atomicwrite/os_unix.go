//go:build unix

package atomicwrite

import (
	"io/fs"
	"syscall"
)

func ownerOf(info fs.FileInfo) owner {
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return noOwner
	}
	return owner{uid: int(stat.Uid), gid: int(stat.Gid)}
}

func inodeOf(info fs.FileInfo) uint64 {
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return 0
	}
	return stat.Ino
}

func isBusy(error) bool { return false }
