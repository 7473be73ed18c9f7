package image

import "time"

// A RecheckPolicy is the one rule for when a tag is looked up again. It is asked at each call.
type RecheckPolicy struct {
	Scope RecheckScope
	// MaxAge is how old the last look-up may be when a call begins.
	MaxAge time.Duration
	// FullVersionMaxAge, if it is longer, replaces that for a tag such as v1.2.3.
	FullVersionMaxAge time.Duration
	// Since, if set, is when a command began. A look-up that would have served a call then serves all of its calls.
	Since time.Time
	// Required makes a look-up that fails fail the call. Otherwise the last answer stands.
	Required bool
}

// DefaultRecheck gives a function's author who has just pushed :dev the new code.
var DefaultRecheck = RecheckPolicy{Scope: FloatingTags, MaxAge: 2 * time.Second}

// A RecheckScope says which tags may have moved.
type RecheckScope int

// The scopes. An image with a digest is never looked up again.
const (
	NoTags RecheckScope = iota
	FloatingTags
	AllTags
)

// Covers reports whether the reference is ever looked up again.
func (p RecheckPolicy) Covers(ref Ref) bool {
	switch p.Scope {
	case FloatingTags:
		return ref.Floats()
	case AllTags:
		return ref.Digest() == ""
	}
	return false
}

// IsDue reports whether a call that began at a time needs a newer look-up than the last.
func (p RecheckPolicy) IsDue(ref Ref, lastLookUp, callBegan time.Time) bool {
	if !p.Since.IsZero() {
		callBegan = p.Since
	}
	maxAge := p.MaxAge
	if !ref.Floats() {
		maxAge = max(maxAge, p.FullVersionMaxAge)
	}
	return p.Covers(ref) && callBegan.Sub(lastLookUp) > maxAge
}
