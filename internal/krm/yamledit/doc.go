// Package yamledit writes a function's changes back into YAML or JSON text, and changes as little else as it can.
//
// That takes two steps. Merge combines the data of the function's output with the form of its input: the comments, key
// order, quoting and anchors. A Fidelity says which differences in spelling the function meant. The merged tree shares
// every unchanged node with the input, and Source.Rewrite uses that to replace only the lines that changed.
//
// Editing lines is a heuristic, so Rewrite parses its result and compares it with the tree. If they differ, it encodes
// the whole document anew.
package yamledit
