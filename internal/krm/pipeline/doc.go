// Package pipeline runs functions over resources, as kpt does: one Step for
// eval, or the Kptfile pipelines of a tree of packages for render.
//
// It knows nothing of pods. A Runtime turns a Function into something to call.
// Nothing here writes to a package; the caller gets resources back and decides.
package pipeline
