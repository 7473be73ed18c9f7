package limitio_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"runtime"
	"testing"
	"testing/iotest"

	"github.com/kubectl-fnrunner/fnrunner/internal/limitio"
)

func TestReadAllUpToTheLimit(t *testing.T) {
	const limit = 100_000
	for _, size := range []int{0, 1, 8 << 10, limit} {
		want := make([]byte, size)
		rand.Read(want)
		got, err := limitio.ReadAll(iotest.DataErrReader(iotest.HalfReader(bytes.NewReader(want))), limit)
		if err != nil || got == nil || !bytes.Equal(got, want) {
			t.Errorf("%d bytes: got %d, %v", size, len(got), err)
		}
	}
	_, err := limitio.ReadAll(bytes.NewReader(make([]byte, limit+1)), limit)
	if _, ok := errors.AsType[*limitio.TooLargeError](err); !ok {
		t.Errorf("got %v", err)
	}
	if _, err := limitio.ReadAll(iotest.ErrReader(io.ErrUnexpectedEOF), limit); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %v", err)
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestARefusalCostsAboutTheLimit(t *testing.T) {
	const limit = 64 << 20
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := limitio.ReadAll(endless{}, limit)
	runtime.ReadMemStats(&after)
	if spent := after.TotalAlloc - before.TotalAlloc; err == nil || spent > limit*5/4 {
		t.Errorf("it allocated %d bytes, and returned %v", spent, err)
	}
}
