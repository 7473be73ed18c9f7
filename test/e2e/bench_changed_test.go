package e2e

import (
	"fmt"
	"testing"
)

// BenchmarkChangedSince shows that the packages which have not changed cost almost nothing.
func BenchmarkChangedSince(b *testing.B) {
	u := newUser(b)
	u.fn("create", busyboxImage).ok()
	for i := range 1000 {
		u.write(fmt.Sprintf("apps/%d/Kptfile", i), kptfile("mutators: [{image: '"+busyboxImage+"'}]"))
		u.writeMany(fmt.Sprint("apps/", i), 3)
	}
	u.run("git", "init").ok()
	u.run("git", "add", "apps").ok()
	u.run("git", "-c", "user.name=bench", "-c", "user.email=bench@example.test", "commit", "--message", "Add").ok()
	u.writeMany("apps/500", 4)
	render := func(args ...string) func(int) float64 {
		return func(int) float64 {
			return timed(func() { u.fn(append([]string{"render"}, args...)...).ok() })
		}
	}
	m := medians(9, render("--recursive", "apps", "--changed-since", "HEAD"), render("apps/500"))
	row("one changed package among 1,000 / that package alone", "ms", m[0], m[1], goal{atMost: 2})
}
