package krm

import (
	"errors"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// encodingsByBOM are the encodings that a file can declare. With no BOM it is UTF-8.
var encodingsByBOM = map[string]encoding.Encoding{
	"\xef\xbb\xbf": unicode.UTF8BOM,
	"\xff\xfe":     unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
	"\xfe\xff":     unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
}

// A text is a file's content in UTF-8, without a BOM.
type text struct {
	content string
	// encoding is the file's encoding, in which it is also written back. It is nil for UTF-8 without a BOM.
	encoding encoding.Encoding
}

// DecodeText returns a file's text in UTF-8, without a BOM.
func DecodeText(raw []byte) ([]byte, error) {
	decoded, err := decodeText(string(raw))
	return []byte(decoded.content), err
}

func decodeText(raw string) (text, error) {
	for bom, declared := range encodingsByBOM {
		if strings.HasPrefix(raw, bom) {
			return decodeAs(declared, raw)
		}
	}
	number := 0
	for line := range strings.Lines(raw) {
		number++
		if !utf8.ValidString(line) {
			problem := "this is not UTF-8, but perhaps Windows-1252; save the file as UTF-8"
			return text{}, &yamlnode.Error{Line: number, Problem: problem}
		}
	}
	return text{content: raw}, nil
}

func decodeAs(declared encoding.Encoding, raw string) (text, error) {
	content, err := declared.NewDecoder().String(raw)
	if err != nil {
		return text{}, err
	}
	// Check that the text encodes to the same bytes. The decoder silently replaces invalid ones, and writing the file
	// back would lose them.
	if again, err := declared.NewEncoder().String(content); err != nil || again != raw {
		return text{}, errors.New("it is not in the encoding that its BOM declares; save it as UTF-8")
	}
	return text{content: content, encoding: declared}, nil
}

// bytes returns the text in its file's encoding.
func (t text) bytes() ([]byte, error) {
	if t.encoding == nil {
		return []byte(t.content), nil
	}
	return t.encoding.NewEncoder().Bytes([]byte(t.content))
}

// lineEnd returns the ending that most of a text's lines have.
func lineEnd(content string) string {
	lineFeeds := strings.Count(content, "\n")
	if lineFeeds == 0 && strings.Contains(content, "\r") {
		return "\r"
	}
	if 2*strings.Count(content, "\r\n") > lineFeeds {
		return "\r\n"
	}
	return "\n"
}
