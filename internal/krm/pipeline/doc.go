// Package pipeline runs functions over resources, as kpt does.
//
// A Step is one call of one function. It selects resources, sends them as a ResourceList, judges the output
// and the results, and merges the output back among the other resources. It prints kpt's progress lines,
// and returns a Report. The eval command is one Step.
//
// A Renderer runs the Kptfile pipelines of a package and its subpackages. It checks every step, starts all
// their pods, and then runs each package's mutators and validators, subpackages first. Packages that do not
// depend on each other run side by side, through RunInOrder, with the same messages and result as one by one.
//
// A policy is a package whose pipelines run over other resources: over each tree after its own pipelines,
// or with RunPolicy over a stream of manifests. Nothing that could be deployed can hide from it.
//
// This package knows nothing of pods: a Runtime turns a Function into something to call. It never
// writes to a package either. The caller gets resources back, and decides what to do with them.
package pipeline
