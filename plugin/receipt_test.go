//go:build unix

package plugin_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// A receipt identifies files by inode, time and size, so the test puts those of its own files into the released one.
func TestAReleasedReceiptLetsTheNextCommandUndoItsWrite(t *testing.T) {
	journal, journalErr := os.ReadFile("../test/compat/released/journal.tar")
	receipt, receiptErr := os.ReadFile("../test/compat/released/receipt.json")
	equal(t, []error{journalErr, receiptErr}, []error{nil, nil})
	w := enter(t, files{"p/.fnrunner-journal": string(journal), "p/a.yaml": colour("a", "blue"), "p/b.yaml": colour("b", "red")})
	t.Setenv("HOME", t.TempDir())
	stamp := func(name string) string {
		info, err := os.Lstat(name)
		w.must(err)
		return fmt.Sprintf(`"inode":%d,"modified":%d,"size":%d`, info.Sys().(*syscall.Stat_t).Ino, info.ModTime().UnixNano(), info.Size())
	}
	stamps := strings.NewReplacer(
		`"inode":1001,"modified":2001,"size":3001`, stamp("p/.fnrunner-journal"),
		`"inode":1002,"modified":2002,"size":3002`, stamp("p/a.yaml"),
	)
	cache, err := os.UserCacheDir()
	w.must(err)
	dir, err := filepath.Abs("p")
	w.must(err)
	dir, err = filepath.EvalSymlinks(dir)
	w.must(err)
	w.write(files{fmt.Sprintf("%s/fnrunner/writes/%x", cache, sha256.Sum256([]byte(dir))): stamps.Replace(string(receipt))})

	w.run(0, "eval", "p", "--exec", "cat")

	w.holds("p", files{"p/a.yaml": colour("a", "red"), "p/b.yaml": colour("b", "red")})
}
