// Package krm reads and writes packages of Kubernetes resources, and the ResourceLists in which functions get them.
//
// ReadTree reads a directory, and ReadStream reads stdin. A file is a series of documents, and a document is one
// resource or a List of them. Each Resource remembers the document that it came from.
//
// An Exchange is one call of a function. Send adds annotations that say where each resource belongs. Receive uses them
// to pair the returned resources with those sent, removes them, and merges each change into the resource's own form.
// Tree.Plan can then write back only what changed: an unchanged file keeps its bytes, and a changed file keeps its
// other lines.
package krm
