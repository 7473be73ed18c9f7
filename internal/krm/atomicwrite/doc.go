// Package atomicwrite changes several files of a directory as one step, even
// when another process writes there too, or this one is killed.
//
// Apply locks the directory, stages each new file beside its target, and puts
// the old contents into a journal. Then it renames the staged files into place
// and removes the journal. A journal that nobody holds the lock for is therefore
// the mark of an interrupted write, or else it came with a checkout. A receipt
// in the user's cache tells the two apart.
//
// A write is undone and not finished because its command never reported
// success: running that command again must apply its functions exactly once.
package atomicwrite
