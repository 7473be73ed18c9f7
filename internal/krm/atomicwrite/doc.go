// Package atomicwrite changes several files of a directory as one step, even if another process writes there too, or
// this process is killed.
//
// Apply locks the directory, stages each new file beside its target, and copies the old contents into a journal. It then
// renames the staged files into place, and removes the journal. So a journal in an unlocked directory means one of two
// things: a write was interrupted, or the journal came with a checkout and cannot be trusted. A receipt in the user's
// cache directory tells the two apart.
//
// An interrupted write is undone, not finished. Its command never reported success, so the user will run it again, and
// its functions must then apply exactly once. An undo never overwrites a later edit, and never removes what may be the
// last copy of a resource. Leftovers.Settle undoes a write only if that is known to leave the package whole.
// Dir.Recover always undoes it, and saves a backup of each file that it cannot restore but that had lost resources.
package atomicwrite
