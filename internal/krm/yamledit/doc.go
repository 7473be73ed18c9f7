// Package yamledit changes YAML as little as it can.
//
// Merge takes the data of a function's output and the form of its input: the
// comments, key order, quoting and anchors. The result shares every unchanged
// node with the input, and Rewrite uses that to replace only the lines that
// changed. Trees are never modified in place.
package yamledit
