// Package image parses image names, and reads images from registries.
//
// A Ref is a name as its author wrote it. Three things can change where it leads:
//
//   - A semver range in place of its tag is resolved against the registry's tags (ResolveTag).
//   - A Rewrite changes the name that a pod runs.
//   - A Mirror changes only the address at which this program reads the image.
//
// A Resolver looks up an image's digest and argv. It reads each platform that a pod may run, since the node is not
// known yet, and answers only if they agree. Lookups are merged, cached, and bounded in time and size.
//
// A server runs lookups for whoever creates a pod, so errors never quote a registry's response, and
// GuardedTransport keeps a name from leading to an address that only the server can reach.
package image
