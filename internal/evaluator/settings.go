package evaluator

import (
	"strconv"
)

// Port is where a wrapper serves unless its --port says otherwise.
const Port = 9446

// The environment variables that configure a wrapper beyond Porch's flags.
// The wrapper hides everything with EnvPrefix from the function.
const (
	EnvPrefix = "FNRUNNER_"
	// EnvPodUID makes the wrapper refuse calls that are meant for another pod.
	EnvPodUID = EnvPrefix + "POD_UID"
	// EnvToken makes it refuse calls that neither know this nor come through port-forward.
	EnvToken = EnvPrefix + "TOKEN"
	// EnvIdleTimeout is the duration without calls after which it exits 0.
	EnvIdleTimeout = EnvPrefix + "IDLE_TIMEOUT"
	// EnvConcurrency is the number of calls that may run at once: 1 if it is unset, and any number if it is 0.
	EnvConcurrency = EnvPrefix + "CONCURRENCY"
	// EnvLoopbackOnly, when true, refuses calls that do not come from 127.0.0.1, as port-forward's do.
	EnvLoopbackOnly = EnvPrefix + "LOOPBACK_ONLY"
	// EnvHealthPort is a second port that serves only health, on all addresses.
	EnvHealthPort = EnvPrefix + "HEALTH_PORT"
	// EnvNoNetwork, when true, keeps the function from opening network sockets.
	EnvNoNetwork = EnvPrefix + "NO_NETWORK"
	// EnvPrestart, when true, starts each call's process as soon as the call before has ended.
	EnvPrestart = EnvPrefix + "PRESTART"
	// EnvScratchDir is a directory that the wrapper empties between calls.
	EnvScratchDir = EnvPrefix + "SCRATCH_DIR"
	// EnvKeepMounts is a JSON list of the paths at which a pod has volumes of its author's. With it, the
	// wrapper resets every other writable mount after each call. Without it, any mount might be somebody's data.
	EnvKeepMounts = EnvPrefix + "KEEP_MOUNTS"
	// EnvMountsDir is the directory that a call's files are unpacked into.
	EnvMountsDir = EnvPrefix + "MOUNTS_DIR"
)

// WritableAnnotation lists, with commas, the directories of its image that a pod's function may write.
const WritableAnnotation = "fnrunner.dev/writable"

// The root of an emptyDir has mode 0777, which only root can change, and some programs refuse such a /tmp. So the
// copy container mounts the volume at TmpVolumeDir and creates TmpSubPath in it with mode 1777. That is the function's /tmp.
const (
	TmpVolumeDir = "/wrapper-server-tmp"
	TmpSubPath   = "tmp"
)

// A file can be mounted only if it exists before the container starts, so the
// wrapper's copy step makes MaxFileMounts empty ones in MountsSubPath.
const (
	MountsSubPath = "mounts"
	MaxFileMounts = 16
)

// MountName is the name of a pod's n-th file or directory mount, both in
// MountsSubPath and in a call's archive.
func MountName(n int, file bool) string {
	if file {
		return "file-" + strconv.Itoa(n)
	}
	return "dir-" + strconv.Itoa(n)
}
