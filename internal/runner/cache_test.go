package runner

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"
)

func TestCacheRenewsInTheBackgroundAndKeepsTheLastAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache[int](t.Context(), slog.New(slog.DiscardHandler))
		var version int
		var failure error
		question := lookUp[int]{key: "a", maxAge: time.Minute, load: func(context.Context) (int, error) {
			version++
			return version, failure
		}}
		after := func(pause time.Duration, want int) {
			t.Helper()
			time.Sleep(pause)
			_, _ = c.get(t.Context(), question) // it may begin a renewal
			synctest.Wait()
			if got, err := c.get(t.Context(), question); err != nil || got != want {
				t.Errorf("got %d and the error %v, want %d", got, err, want)
			}
		}
		after(0, 1)
		after(59*time.Second, 1)
		after(2*time.Second, 2)
		failure = errors.New("the registry is down")
		after(time.Hour, 2)
		failure = nil
		after(time.Hour, 4)
	})
}
