// Package testcluster gives tests a Kubernetes cluster that needs no root and no container runtime.
//
// The API server and etcd are real, and each test binary starts one pair. Each test gets a namespace of its own.
// A [Node] simulates the scheduler and the kubelet of one namespace: it runs each pod's real wrapper inside the
// test's process, and serves port-forward, attach and logs to the API server. A [Registry] is a real registry in
// memory, whose functions are shell scripts.
//
// No controller runs, so nothing makes a Deployment's pods or empties a deleted namespace.
// Tests that need a real container are in test/e2e.
package testcluster
