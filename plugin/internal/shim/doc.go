// Package shim lets the plugin's binary take the place of docker, podman, nerdctl and helm on PATH, so that unmodified
// kpt, kustomize and Helm run their functions in pods.
//
// A shim is a link to the plugin, or a copy of it, under one of those names. Run creates shims for one command, and
// Install leaves them in a directory. A shim's command line belongs to the program that it replaces, so it gets the
// plugin's flags from FNRUNNER_* variables, or from the settings file that Install writes beside it.
//
// Parse turns the docker command lines of kpt and kustomize into a Request. Each step of a render starts a new shim
// process, and DigestDir lets those processes agree on one digest for each image.
package shim
