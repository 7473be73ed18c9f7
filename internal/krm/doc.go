// Package krm reads and writes packages of KRM resources, and the ResourceLists
// in which functions get them.
//
// A file is a series of documents, and a document is one resource or a list of
// them. A Resource remembers the text that it came from. Send and Receive carry
// that memory across a function call, so a Tree can plan to write back only what
// changed: an unchanged file keeps its bytes, and a changed one its other lines.
package krm
