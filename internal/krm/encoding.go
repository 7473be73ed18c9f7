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

// decodeText decodes a file's content. With an error, it returns the raw content as the text.
func decodeText(raw string) (text, error) {
	for bom, declared := range encodingsByBOM {
		if !strings.HasPrefix(raw, bom) {
			continue
		}
		content, err := declared.NewDecoder().String(raw)
		decoded := text{content: content, encoding: declared}
		// Check that the text encodes to the same bytes. The decoder silently replaces invalid ones, and writing the file
		// back would lose them.
		if err != nil || string(decoded.bytes()) != raw {
			return text{content: raw}, errors.New("it is not in the encoding that its BOM declares; save it as UTF-8")
		}
		return decoded, nil
	}
	number := 0
	for line := range strings.Lines(raw) {
		number++
		if !utf8.ValidString(line) {
			problem := "this is not UTF-8, but perhaps Windows-1252; save the file as UTF-8"
			return text{content: raw}, &yamlnode.Error{Line: number, Problem: problem}
		}
	}
	return text{content: raw}, nil
}

// bytes returns the text in its file's encoding.
func (t text) bytes() []byte {
	if t.encoding == nil {
		return []byte(t.content)
	}
	encoded, _ := t.encoding.NewEncoder().Bytes([]byte(t.content)) // UTF-8 and UTF-16 can encode any text.
	return encoded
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
