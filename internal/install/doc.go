// Package install puts fnrunner into a cluster and takes it out again.
//
// [Render] renders the embedded Helm chart, with the pushed images named by digest, and applies the operator's patches.
// [Cluster.Check] then finds what would stop the installation, before [Cluster.Apply] changes anything.
// The objects are applied server-side, so installing again is an upgrade, and leaves the caBundle to the webhook.
package install
