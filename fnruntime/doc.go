// Package fnruntime runs KRM functions in warm Kubernetes pods.
//
// It turns a function's name into something callable: it completes the image's name, reads the
// namespace's pod template, resolves the tag to a digest, and finds or creates a pod that runs it.
// Pods are shared with the kubectl plugin, and retire by themselves when idle.
//
// It reads no flag, prints nothing, and changes nothing that is process-wide.
// The caller needs the rights of the ClusterRole fnrunner-user.
package fnruntime
