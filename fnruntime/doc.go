// Package fnruntime runs KRM functions in warm Kubernetes pods.
//
// A [Runtime] holds the connections to one namespace. [Runtime.Function] completes an image's name, reads the
// namespace's pod template, resolves the tag to a digest, and finds or creates a pod that runs it. Pods are shared with
// the kubectl plugin, and exit by themselves when they have been idle.
//
// A [Function] can be called in three ways:
//
//   - [Function.Apply] takes resources, and returns resources and results.
//   - [Function.Filter] does the same as a step of a kio.Pipeline.
//   - [Function.Run] takes a ResourceList as bytes, and leaves the output to the caller.
//
// The package reads no flag and changes no global state. It prints nothing, unless the program sets klog's verbosity
// to 4 or more. The caller needs the RBAC permissions of the ClusterRole fnrunner-user.
package fnruntime
