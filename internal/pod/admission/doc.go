// Package admission turns a pod into an evaluator, and judges the result.
//
// [Admit] is the only place where a pod is filled in. The webhook calls it for each labelled pod, `check` calls it
// with placeholders, and a caller that works without the webhook calls it through [AdmitLocally]. What differs
// between them is in [Inputs]. Admit returns the new pod, and the JSON Patch that leads to it. The patch names
// only what has changed, so fields that this program's API types do not know survive.
//
// How much a pod is given depends on who made it:
//
//   - A pod that somebody wrote and labelled gets the cluster's template, the isolation and the contract.
//     The first two are defaults: they add only what the author left out.
//   - A pool's pod was built by package podspec with the isolation in place, and gets the contract.
//   - A pod with only Porch's label gets the contract, which it normally meets already.
//
// [Judge] reads a finished pod, and says why it must be refused and how its isolation is loosened. A field counts as
// loosened unless it is known to be harmless. [Violations] is the part of that verdict which a namespace can enforce.
//
// A pod is filled in only at its creation. [Reapply] lets its unchanged manifest be applied again.
package admission
