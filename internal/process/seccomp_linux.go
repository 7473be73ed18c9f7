package process

import (
	"fmt"
	"os/exec"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// startWithoutNetwork forks from a thread that has a seccomp filter. The child
// inherits the filter, while this program's other threads keep their network.
func startWithoutNetwork(cmd *exec.Cmd) error {
	jobs, err := filteredThread()
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNetworkNotBlocked, err)
	}
	done := make(chan error)
	jobs <- func() { done <- cmd.Start() }
	return <-done
}

// filteredThread returns a channel whose jobs run on the one thread that has the filter.
var filteredThread = sync.OnceValues(func() (chan<- func(), error) {
	jobs := make(chan func())
	ready := make(chan error)
	go func() {
		// The thread stays locked, so the Go runtime never reuses it or clones it.
		runtime.LockOSThread()
		err := installFilter()
		ready <- err
		if err != nil {
			return
		}
		for job := range jobs {
			job()
		}
	}()
	return jobs, <-ready
})

func installFilter() error {
	filter := networkFilter()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("setting no_new_privs: %w", err)
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return fmt.Errorf("installing a seccomp filter: %w", errno)
	}
	// Some sandboxes accept a filter and do not apply it.
	if fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0); err == nil {
		_ = unix.Close(fd)
		return fmt.Errorf("the seccomp filter has no effect on this %s node", runtime.GOARCH)
	}
	return nil
}

// abis lists the system calls that create a socket, for each ABI that an amd64 or arm64 kernel runs.
// socketcall passes its arguments in memory, where a filter cannot read them, so it is always refused.
var abis = []struct{ arch, socket, socketcall uint32 }{
	{arch: unix.AUDIT_ARCH_X86_64, socket: 41, socketcall: noSyscall},
	{arch: unix.AUDIT_ARCH_I386, socket: 359, socketcall: 102},
	{arch: unix.AUDIT_ARCH_AARCH64, socket: 198, socketcall: noSyscall},
	{arch: unix.AUDIT_ARCH_ARM, socket: 281, socketcall: noSyscall},
}

const (
	noSyscall = 0x3fffffff
	// io_uring can open sockets without a system call. Its number is the same in every ABI.
	ioUringSetup = 425
	x32Bit       = 0x40000000
)

// networkFilter allows only Unix and netlink sockets. Loopback is blocked too,
// because the wrapper and a service mesh's proxy listen there.
func networkFilter() []unix.SockFilter {
	const syscallAt, archAt, firstArgAt = 0, 4, 16 // offsets in seccomp_data
	load := func(offset uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
	}
	skip := func(test uint16, value uint32, ifTrue, ifFalse uint8) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jt: ifTrue, Jf: ifFalse}
	}
	answer := func(value uint32) unix.SockFilter { return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: value} }
	allow := answer(unix.SECCOMP_RET_ALLOW)
	absent := answer(unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS))
	unreachable := answer(unix.SECCOMP_RET_ERRNO | uint32(unix.ENETUNREACH))

	filter := []unix.SockFilter{load(archAt)}
	for _, abi := range abis {
		rules := []unix.SockFilter{
			load(syscallAt),
			skip(unix.BPF_JGE, x32Bit, 0, 1), absent,
			skip(unix.BPF_JEQ, ioUringSetup, 0, 1), absent,
			skip(unix.BPF_JEQ, abi.socketcall, 0, 1), unreachable,
			skip(unix.BPF_JEQ, abi.socket, 1, 0), allow,
			load(firstArgAt),
			skip(unix.BPF_JEQ, unix.AF_UNIX, 0, 1), allow,
			skip(unix.BPF_JEQ, unix.AF_NETLINK, 0, 1), allow,
			unreachable,
		}
		filter = append(append(filter, skip(unix.BPF_JEQ, abi.arch, 0, uint8(len(rules)))), rules...)
	}
	return append(filter, absent)
}
