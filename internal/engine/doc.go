// Package engine turns a function's name into calls to pods. The plugin, the Go library and the runner all use it.
//
// A call goes through three steps:
//
//  1. The [Name] that the user wrote becomes a [Target]: an image with its registry and tag (names.go).
//  2. The Target and the pod template give a [Plan], which holds the pods' spec (plan.go).
//  3. The image's tag is resolved to a digest, and the call goes to the pool.Group of that spec and digest (call.go).
//
// For each call, the engine asks a [TemplateSource] for the template and a [DigestSource] for the digest. The sources
// decide how long an answer holds. Those of [ForCommand] keep their first answer, so that one version of each image
// serves a whole command. The runner's sources refresh their answers.
//
// prepare.go overlaps these steps to save round trips. evaluators.go sends calls to pods that fnrunner did not create,
// and remote.go sends them to a runner.
package engine
