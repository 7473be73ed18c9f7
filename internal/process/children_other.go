//go:build !linux

package process

import (
	"fmt"
	"os/exec"
	"runtime"
)

// BecomeInit does nothing outside Linux.
func BecomeInit() error { return nil }

func startChild(cmd *exec.Cmd, noNetwork bool) error {
	if noNetwork {
		return fmt.Errorf("%w on %s", ErrNetworkNotBlocked, runtime.GOOS)
	}
	return cmd.Start()
}

func forgetChild(int, bool) {}
