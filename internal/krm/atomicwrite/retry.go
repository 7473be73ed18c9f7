package atomicwrite

import (
	"os"
	"time"
)

// maxBusyPause ends the retries of a busy file after about two seconds in all.
const maxBusyPause = time.Second + 100*time.Millisecond

// retryWhile repeats an operation on a file for as long as its error is one that passes.
func retryWhile(passes func(error) bool, operation func() error) error {
	err := operation()
	for pause := time.Millisecond; err != nil && passes(err) && pause < maxBusyPause; pause *= 2 {
		time.Sleep(pause)
		err = operation()
	}
	return err
}

// Rename is os.Rename, but waits for a file that Windows reports as busy.
func Rename(from, to string) error {
	return retryWhile(isBusy, func() error { return os.Rename(from, to) })
}

func rename(root *os.Root, from, to string) error {
	return retryWhile(isBusy, func() error { return root.Rename(from, to) })
}

func remove(root *os.Root, name string) error {
	return retryWhile(isBusy, func() error { return root.Remove(name) })
}
