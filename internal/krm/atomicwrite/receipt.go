package atomicwrite

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/kubectl-fnrunner/fnrunner/internal/limitio"
)

// A receipt proves that this user wrote a journal on this machine, and identifies the files that the write staged.
// It is kept in the user's cache, where a checkout cannot put one. A journal with no receipt is undone only by Recover.
type receipt struct {
	Journal stamp `json:"journal"`
	// Files has the stamp of each staged file, by the path that it is renamed to.
	Files map[string]stamp `json:"files"`
}

// A stamp identifies one version of one file. It survives a rename, but differs for a copy and after an edit.
type stamp struct {
	Inode    uint64 `json:"inode"`
	Modified int64  `json:"modified"`
	Size     int64  `json:"size"`
}

func stampOf(info fs.FileInfo) stamp {
	return stamp{Inode: inodeOf(info), Modified: info.ModTime().UnixNano(), Size: info.Size()}
}

// lists reports whether the file at an entry's path is the one that the write staged. It is true for any deletion.
func (r *receipt) lists(d Dir, e entry) bool {
	if e.isDeletion() {
		return true
	}
	info, err := os.Lstat(d.Abs(e.path))
	return err == nil && stampOf(info) == r.Files[e.path]
}

func (d Dir) receiptPath() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	return filepath.Join(cache, "fnrunner", "writes", digest([]byte(d.Path))), nil
}

// newReceipt returns the receipt of a write whose files are all staged.
func (w *write) newReceipt() (receipt, error) {
	journal, err := w.root.Lstat(w.stagedJournal)
	if err != nil {
		return receipt{}, err
	}
	r := receipt{Journal: stampOf(journal), Files: map[string]stamp{}}
	for i, c := range w.changes {
		if c.After == nil {
			continue
		}
		staged, err := w.root.Lstat(w.staged[i])
		if err != nil {
			return receipt{}, err
		}
		r.Files[c.Path] = stampOf(staged)
	}
	return r, nil
}

func (d Dir) saveReceipt(r receipt) error {
	name, err := d.receiptPath()
	if err != nil {
		return err
	}
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	return os.WriteFile(name, text, 0o600)
}

// loadReceipt returns the receipt for the directory's current journal, or nil if there is none.
func (d Dir) loadReceipt() *receipt {
	name, err := d.receiptPath()
	if err != nil {
		return nil
	}
	text, err := limitio.ReadRegularFile(name, maxFileSize)
	if err != nil {
		return nil
	}
	var r receipt
	if json.Unmarshal(text, &r) != nil {
		return nil
	}
	journal, err := os.Lstat(d.Abs(journalName))
	if err != nil || stampOf(journal) != r.Journal {
		return nil
	}
	return &r
}

func (d Dir) removeReceipt() {
	if name, err := d.receiptPath(); err == nil {
		_ = os.Remove(name) // A stale receipt is harmless, because it matches no later journal.
	}
}
