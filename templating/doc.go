// Package templating shapes evaluator pods. It does no I/O.
//
// An evaluator pod runs a KRM function behind a gRPC server, the wrapper. It meets a contract of four points:
//
//  1. A container is named "function".
//  2. That container's entry point starts the wrapper.
//  3. An init container copies the wrapper to a volume, so the image can be any function's.
//  4. The container's args end in "--" and the function's own argv.
//
// [Check] finds where a pod departs from the contract, and [Fill] fills in what is only missing. Each point is
// judged by the pod's spec alone, so no label or annotation counts as proof, and a second pass changes nothing.
// [Patch] gives the same changes as a JSON Patch.
//
// A [Layer] is an operator's pod template or overlay. [Merge] lays layers over a pod. If the result
// violates the contract, the error gives the source and the line that caused it.
package templating
