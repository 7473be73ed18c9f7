// Package fnruntime runs KRM functions in warm Kubernetes pods.
//
// It turns a function's name into something callable: it completes the image's
// name, reads the namespace's pod template, finds or creates a pod, and replaces
// that pod when the image's tag moves. Pods are shared with the kubectl plugin,
// and retire by themselves when idle.
//
//	rt, err := fnruntime.New(restConfig, fnruntime.Options{Namespace: "ci"})
//	defer rt.Close()
//	f, err := rt.Function(ctx, "set-namespace:v0.4.5")
//	err = f.Run(ctx, stdin, stdout)
//
// The program in examples/filter uses a function as a kio.Filter.
//
// It reads no flag, prints nothing, and changes nothing that is process-wide.
// The caller needs the rights of the ClusterRole fnrunner-user.
package fnruntime
