package yamledit

import (
	"bytes"
	"fmt"
	"strconv"
	"unicode/utf8"
)

// The encoder quotes or escapes some characters that need neither, such as emoji. So mask replaces each with maskRune
// and the character's code in hexadecimal, and unmask restores them in the encoder's output.
const (
	maskRune   = '\ue000'
	maskDigits = 6
)

// maskOptions name what to mask besides emoji.
type maskOptions struct {
	// trailingSpaces masks a space at the end of a line, which would turn a block scalar into a quoted string.
	trailingSpaces bool
	// colons masks each colon, so that 12:30 gets no quotes in a flow collection.
	colons bool
}

func mask(text string, options maskOptions) string {
	var out []byte
	copied := 0
	for i, char := range text {
		endsLine := i+1 == len(text) || text[i+1] == '\n'
		switch {
		case char > 0xffff || char == maskRune:
		case char == ' ' && endsLine && options.trailingSpaces:
		case char == ':' && options.colons:
		default:
			continue
		}
		out = append(out, text[copied:i]...)
		out = fmt.Appendf(out, "%c%0*x", maskRune, maskDigits, char)
		copied = i + utf8.RuneLen(char)
	}
	if copied == 0 {
		return text
	}
	return string(out) + text[copied:]
}

func unmask(text []byte) ([]byte, error) {
	var out []byte
	for {
		before, after, found := bytes.Cut(text, []byte(string(maskRune)))
		if !found && out == nil {
			return text, nil
		}
		out = append(out, before...)
		if !found {
			return out, nil
		}
		code, err := strconv.ParseInt(string(after[:min(len(after), maskDigits)]), 16, 32)
		if err != nil {
			return nil, fmt.Errorf("the YAML encoder changed a masked character: %w", err)
		}
		out = utf8.AppendRune(out, rune(code))
		text = after[maskDigits:]
	}
}
