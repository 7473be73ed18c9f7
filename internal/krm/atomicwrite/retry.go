package atomicwrite

import (
	"os"
	"time"
)

// maxBusyPause ends the retries of a busy file after about two seconds in all.
const maxBusyPause = time.Second + 100*time.Millisecond

// retryWhile repeats a file operation, with growing pauses, for as long as its error is transient.
func retryWhile(isTransient func(error) bool, operation func() error) error {
	err := operation()
	for pause := time.Millisecond; err != nil && isTransient(err) && pause < maxBusyPause; pause *= 2 {
		time.Sleep(pause)
		err = operation()
	}
	return err
}

// testHookBeforeMutation lets tests see each state in which a killed process could leave a directory.
var testHookBeforeMutation = func() {}

// mutate runs an operation that changes a directory, and retries it while Windows reports a file as busy.
func mutate(operation func() error) error {
	testHookBeforeMutation()
	return retryWhile(isBusy, operation)
}

// Rename is like os.Rename, but it retries while Windows reports the file as busy.
func Rename(from, to string) error {
	return mutate(func() error { return os.Rename(from, to) })
}

func rename(root *os.Root, from, to string) error {
	return mutate(func() error { return root.Rename(from, to) })
}

func remove(root *os.Root, name string) error {
	return mutate(func() error { return root.Remove(name) })
}
