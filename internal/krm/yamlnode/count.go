package yamlnode

import "strings"

// CountNodes estimates how many keys and values a YAML or JSON text holds. It
// builds no tree, which is what takes the memory, and so can run before the parser.
func CountNodes(text string) int {
	counter := nodeCounter{nodes: 1}
	for line := range strings.Lines(text) {
		counter.line(strings.TrimRight(line, "\r\n"))
	}
	return counter.nodes
}

// A nodeCounter knows just enough YAML to pass over strings and comments.
type nodeCounter struct {
	nodes int
	// quote is the quote that is open, or 0.
	quote byte
	// brackets are those that are open, innermost last.
	brackets []byte
	// inScalar is set once a key or value has begun, after which quotes and brackets are text.
	inScalar bool
	// blockIndent is the least indentation of the open block scalar's lines, or 0.
	// It is settled by the block's first line.
	blockIndent int
	blockBegun  bool
}

func (c *nodeCounter) line(line string) {
	if IsMarker(line, "---") {
		*c = nodeCounter{nodes: c.nodes + 1}
		line = line[len("---"):]
	}
	rest := strings.TrimLeft(line, " ")
	indent := len(line) - len(rest)
	if rest == "" || c.passesBlockLine(indent) {
		return
	}
	if len(c.brackets) == 0 {
		c.inScalar = false
	}
	for rest != "" {
		if c.quote != 0 {
			rest = c.passQuoted(rest)
		} else {
			rest = c.token(rest, indent)
		}
	}
}

func (c *nodeCounter) passesBlockLine(indent int) bool {
	if c.blockIndent == 0 || indent < c.blockIndent {
		c.blockIndent = 0
		return false
	}
	if !c.blockBegun {
		c.blockBegun = true
		c.blockIndent = indent
	}
	return true
}

func (c *nodeCounter) passQuoted(rest string) string {
	for i := 0; i < len(rest); i++ {
		if rest[i] == '\\' && c.quote == '"' {
			i++
		} else if rest[i] == c.quote {
			c.quote = 0
			return rest[i+1:]
		}
	}
	return ""
}

// token consumes the start of a line's rest, and returns what follows.
func (c *nodeCounter) token(rest string, indent int) string {
	char := rest[0]
	rest = rest[1:]
	beforeSpace := rest == "" || rest[0] == ' ' || rest[0] == '\t'
	inFlow := len(c.brackets) > 0
	switch {
	case char == ' ' || char == '\t':
		if strings.HasPrefix(rest, "#") {
			return ""
		}
	case inFlow && (char == ']' || char == '}'):
		c.brackets = c.brackets[:len(c.brackets)-1]
		c.inScalar = false
	case inFlow && char == ',':
		c.beginFlowEntry()
	case char == ':' && (beforeSpace || !c.inScalar):
		if !inFlow || c.brackets[len(c.brackets)-1] == '[' {
			c.nodes += 2
		}
		c.inScalar = false
	case c.inScalar:
	case char == '#':
		return ""
	case char == '"' || char == '\'':
		c.quote = char
	case char == '[' || char == '{':
		c.brackets = append(c.brackets, char)
		c.beginFlowEntry()
	case (char == '-' || char == '?') && beforeSpace:
		c.nodes++
	case (char == '&' || char == '!') && !inFlow:
		_, rest, _ = strings.Cut(rest, " ")
	case (char == '|' || char == '>') && !inFlow:
		c.blockIndent = indent + 1
		c.blockBegun = false
		return ""
	default:
		c.inScalar = true
	}
	return rest
}

func (c *nodeCounter) beginFlowEntry() {
	c.inScalar = false
	c.nodes++
	if c.brackets[len(c.brackets)-1] == '{' {
		c.nodes++
	}
}

// IsMarker reports whether a line begins with a document marker, "---" or "...".
func IsMarker(line, marker string) bool {
	rest, ok := strings.CutPrefix(line, marker)
	return ok && (rest == "" || strings.ContainsAny(rest[:1], " \t\r\n"))
}
