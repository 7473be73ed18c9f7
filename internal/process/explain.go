package process

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
)

// explainStart names the missing interpreter or loader when exec reports "no such file" for a program that exists.
func explainStart(program string, err error) error {
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, openErr := os.Open(program)
	if openErr != nil {
		return err
	}
	defer file.Close()
	line, _ := bufio.NewReader(io.LimitReader(file, 256)).ReadString('\n') // The kernel reads no more than this.
	if interpreter, isScript := strings.CutPrefix(line, "#!"); isScript {
		return fmt.Errorf("%s needs the interpreter %q, which is missing", program, strings.Trim(interpreter, " \n"))
	}
	return fmt.Errorf("%s is there, but its dynamic loader is missing; link it statically, as with CGO_ENABLED=0, "+
		"or use an image that has its C library", program)
}
