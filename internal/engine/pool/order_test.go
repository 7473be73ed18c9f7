package pool

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyAQuotaHoldsLaterTurnsForLong(t *testing.T) {
	for awaitsQuota, want := range map[bool]time.Duration{false: maxTurnWait, true: time.Minute} {
		synctest.Test(t, func(t *testing.T) { // its clock is not the machine's
			var order creationOrder
			first := order.take()
			second := order.take()
			if awaitsQuota {
				first.noteQuotaWait()
			}
			defer time.AfterFunc(time.Minute, first.End).Stop()
			begun := time.Now()
			second.await(t.Context())
			if got := time.Since(begun); got != want {
				t.Errorf("waited %s, want %s", got, want)
			}
		})
	}
}
