package evaluator

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"sync"
	"unicode/utf16"

	"go.yaml.in/yaml/v3"
)

// This file inspects a function's output without parsing its items, which would cost more than most functions do.

// emptyYAML matches a stream of only those YAML tokens that carry no data. It stops at the first other token.
var emptyYAML = sync.OnceValue(func() *regexp.Regexp {
	tokens := []string{
		`[\s\p{Z}\x{85}\x{feff}\x00]`,        // white space and byte order marks
		`[#%][^\r\n\x{85}\x{2028}\x{2029}]*`, // comments and directives
		`---|\.\.\.`,                         // document markers
		`~|null|Null|NULL|""|''`,             // nulls and empty strings
		`[][{},]|[|>][-+\d]*`,                // empty collections and block scalars
		`[!&]\S*`,                            // tags and anchors
		`!(?:!|<\S*:)null[^:]*`,              // any scalar with the null tag
	}
	return regexp.MustCompile(`\A(?:` + strings.Join(tokens, "|") + `)*\z`)
})

// HasData reports whether a function's output holds anything but blank lines, comments, document markers,
// nulls and empty values. kpt and kustomize read output with no data as an order to delete every resource.
func HasData(out []byte) bool { return !emptyYAML().Match(asUTF8(out)) }

// maybeNullItems matches a key "items" with no list after it, at any depth of a document in braces.
var maybeNullItems = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`items["']?\s*:\s*(?:[^\s[{]|\{\s*\})`) })

// hasNullItems reports whether the output is a list whose items are null, or another empty value that is not a list.
// A nil Go slice and a Python helper with no return give that, and kpt would delete every resource.
func hasNullItems(out []byte) bool {
	// Nearly all output is ruled out here, without being parsed.
	if isFlow(out) {
		var fromJSON struct{ Items json.RawMessage }
		if !maybeNullItems().Match(out) || (json.Unmarshal(out, &fromJSON) == nil && bytes.HasPrefix(fromJSON.Items, []byte("["))) {
			return false
		}
	} else if _, value, found := bytes.Cut(topLevelEntry(out, "items"), []byte(":")); !found || HasData(value) {
		return false
	}
	var doc yaml.Node
	if yaml.Unmarshal(out, &doc) != nil || len(doc.Content) == 0 {
		return false
	}
	items := lookup(doc.Content[0], "items")
	isList := strings.HasSuffix(textOf(lookup(doc.Content[0], "kind")), "List")
	return isList && items != nil && items.Kind != yaml.SequenceNode && len(items.Content) == 0
}

// asUTF8 converts text that starts with a UTF-16 byte order mark, as YAML parsers do.
func asUTF8(text []byte) []byte {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(text, []byte("\xff\xfe")):
		order = binary.LittleEndian
	case bytes.HasPrefix(text, []byte("\xfe\xff")):
		order = binary.BigEndian
	default:
		return text
	}
	units := make([]uint16, len(text)/2)
	for i := range units {
		units[i] = order.Uint16(text[2*i:])
	}
	return []byte(string(utf16.Decode(units)))
}

var (
	blockKind = regexp.MustCompile(`^["']?kind["']?:\s+["']?ResourceList["']?(\s+#.*)*\s*$`)
	flowKind  = regexp.MustCompile(`["']?kind["']?\s*:\s*["']?ResourceList\b`)
)

// IsResourceList reports whether a text has the kind ResourceList. It does not check the syntax.
func IsResourceList(out []byte) bool {
	if isFlow(out) {
		return bytes.HasSuffix(bytes.TrimSpace(out), []byte("}")) && flowKind.Match(out)
	}
	return blockKind.Match(bytes.TrimLeft(topLevelEntry(out, "kind"), " "))
}

// isFlow reports whether a document is a mapping in braces, such as JSON.
func isFlow(out []byte) bool {
	return bytes.HasPrefix(bytes.TrimLeft(out, "\ufeff- \t\r\n"), []byte("{"))
}

// maxSyntaxChecked is the size of the largest output that checkSyntax parses.
const maxSyntaxChecked = 256 << 10

// checkSyntax returns an error unless the output is one YAML document. Porch would
// find the same fault later, but not name the function. The error quotes none of the output.
func checkSyntax(out []byte) error {
	if len(out) > maxSyntaxChecked || json.Valid(out) {
		return nil
	}
	decoder := yaml.NewDecoder(bytes.NewReader(out))
	for lists := 0; ; {
		var doc yaml.Node
		err := decoder.Decode(&doc)
		if errors.Is(err, io.EOF) {
			return nil
		}
		// The library's error quotes the alias, which may be a password that begins with *.
		if err != nil && strings.Contains(err.Error(), "unknown anchor") {
			return errors.New("an alias refers to no anchor")
		}
		if err != nil {
			return err
		}
		if !isNull(doc.Content[0]) {
			lists++
		}
		if lists > 1 {
			return fmt.Errorf("a second document begins on line %d, but the output must be one ResourceList", doc.Line)
		}
	}
}

// resultsIn returns a node for each result of a function's output. It returns none if they do not parse.
func resultsIn(out []byte) []*yaml.Node {
	text := topLevelEntry(out, "results")
	if isFlow(out) {
		text = out
	}
	var fromJSON struct{ Results json.RawMessage }
	var compact bytes.Buffer
	if json.Unmarshal(text, &fromJSON) == nil && json.Compact(&compact, fromJSON.Results) == nil {
		text = append([]byte("results: "), compact.Bytes()...)
	}
	var doc yaml.Node
	if yaml.Unmarshal(text, &doc) != nil || len(doc.Content) == 0 {
		return nil
	}
	// Decoding fails for aliases that contain themselves or expand too far, which resultEntries would follow.
	if doc.Decode(new(any)) != nil {
		return nil
	}
	return resultEntries(lookup(doc.Content[0], "results"))
}

// indentationOf returns the indentation of a document's first line with data.
func indentationOf(doc []byte) []byte {
	for line := range bytes.Lines(doc) {
		data := bytes.TrimSpace(line)
		if len(data) > 0 && data[0] != '#' && data[0] != '%' && !bytes.HasPrefix(line, []byte("---")) {
			return line[:len(line)-len(bytes.TrimLeft(line, " "))]
		}
	}
	return nil
}

func isListItem(line []byte) bool { return line[0] == '-' && !bytes.HasPrefix(line, []byte("---")) }

// topLevelEntry returns the lines of one entry of a block mapping, which may be indented as a whole.
func topLevelEntry(doc []byte, key string) []byte {
	doc = bytes.TrimPrefix(doc, []byte("\ufeff"))
	indentation := indentationOf(doc)
	start := -1
	at := 0
	for whole := range bytes.Lines(doc) {
		line := bytes.TrimPrefix(whole, indentation)
		continuesEntry := len(line) == 0 || strings.ContainsRune(" \t\r\n#", rune(line[0])) || isListItem(line)
		if !continuesEntry {
			if start >= 0 {
				return doc[start:at]
			}
			if name, _, _ := bytes.Cut(line, []byte(":")); string(bytes.Trim(name, `"'`)) == key {
				start = at
			}
		}
		at += len(whole)
	}
	if start < 0 {
		return nil
	}
	return doc[start:]
}
