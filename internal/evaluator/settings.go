package evaluator

import (
	"bytes"
	"strconv"
)

// Port is where a wrapper serves unless its --port says otherwise.
const Port = 9446

// These environment variables configure what Porch's flags for the wrapper do not.
// The wrapper hides every variable with EnvPrefix from the function.
const (
	EnvPrefix = "FNRUNNER_"
	// EnvPodUID makes the wrapper refuse calls that are meant for another pod.
	EnvPodUID = EnvPrefix + "POD_UID"
	// EnvToken makes the wrapper refuse calls that neither send this token nor come through port-forward.
	EnvToken = EnvPrefix + "TOKEN"
	// EnvIdleTimeout is how long the wrapper waits for a call before it exits with status 0.
	EnvIdleTimeout = EnvPrefix + "IDLE_TIMEOUT"
	// EnvConcurrency is the number of calls that may run at once: 1 if it is unset, and any number if it is 0.
	EnvConcurrency = EnvPrefix + "CONCURRENCY"
	// EnvLoopbackOnly, when true, refuses calls that do not come from 127.0.0.1, as port-forward's do.
	EnvLoopbackOnly = EnvPrefix + "LOOPBACK_ONLY"
	// EnvHealthPort is a second port that serves only health, on all addresses.
	EnvHealthPort = EnvPrefix + "HEALTH_PORT"
	// EnvNoNetwork, when true, keeps the function from opening network sockets.
	EnvNoNetwork = EnvPrefix + "NO_NETWORK"
	// EnvPrestart, when true, starts each call's process as soon as the previous call has ended.
	EnvPrestart = EnvPrefix + "PRESTART"
	// EnvScratchDir is a directory that the wrapper empties between calls.
	EnvScratchDir = EnvPrefix + "SCRATCH_DIR"
	// EnvKeepMounts is a JSON list of the paths of the volumes that the pod's author added. The wrapper resets every
	// other writable mount after each call. If the variable is unset it resets none, because any might hold the author's data.
	EnvKeepMounts = EnvPrefix + "KEEP_MOUNTS"
	// EnvMountsDir is the directory that a call's files are unpacked into.
	EnvMountsDir = EnvPrefix + "MOUNTS_DIR"
)

// WritableAnnotation is a comma-separated list of the image's directories that a pod's function may write to.
const WritableAnnotation = "fnrunner.dev/writable"

// ReadOnlyRootNote is what the wrapper appends to the stderr of a function that failed and complained of a read-only file system.
const ReadOnlyRootNote = "\nfnrunner: the function's root is read-only, except for the directories " +
	"that its pod lists in the annotation " + WritableAnnotation + "\n"

// HitReadOnlyRoot reports whether the wrapper has appended ReadOnlyRootNote.
func (o Outcome) HitReadOnlyRoot() bool { return bytes.HasSuffix(o.Stderr, []byte(ReadOnlyRootNote)) }

// The root of an emptyDir has mode 0777, which only root can change, and some programs refuse such a /tmp. So the
// copy container mounts the volume at TmpVolumeDir and creates TmpSubPath in it with mode 1777. That is the function's /tmp.
const (
	TmpVolumeDir = "/wrapper-server-tmp"
	TmpSubPath   = "tmp"
)

// A file can be mounted only if it exists before the container starts, so the
// copy container creates MaxFileMounts empty files in MountsSubPath.
const (
	MountsSubPath = "mounts"
	MaxFileMounts = 16
)

// MountName returns the name of a pod's n-th file or directory mount, both in
// MountsSubPath and in a call's archive.
func MountName(n int, file bool) string {
	if file {
		return "file-" + strconv.Itoa(n)
	}
	return "dir-" + strconv.Itoa(n)
}
