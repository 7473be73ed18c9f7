package pipeline

import "testing"

func TestAWindowFollowsThePodsWithinItsMemory(t *testing.T) {
	for _, c := range []struct {
		pods  int
		bytes int64
		want  int
	}{{0, 1, 24}, {64, 1, 152}, {64, maxHeldBytes / 8, 8}, {64, 10 * maxHeldBytes, 2}} {
		window := NewWindow(func() int { return c.pods })
		var turns []*Turn
		for window.hasRoom() {
			turn := window.Enter(t.Context())
			turn.Hold(c.bytes)
			turns = append(turns, turn)
		}
		turns[0].Leave()
		if len(turns) != c.want || !window.hasRoom() {
			t.Errorf("%+v: got %d in flight", c, len(turns))
		}
	}
}
