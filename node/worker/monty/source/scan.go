// Package source reads Python code as far as its tokens, and prepares a cell for Monty.
//
// Monty runs a piece of code and has no hooks, so what a notebook adds to Python is done by small
// edits that keep every line in its place.
package source

import (
	"errors"
	"strings"
)

const (
	// maxTokens bounds the memory that a cell takes here. Monty could not compile as many.
	maxTokens = 2 << 20
	// maxDepth is that of CPython's brackets.
	maxDepth = 200
)

// ErrTooLong refuses code of more than maxTokens.
var ErrTooLong = errors.New("the code has over two million tokens; write its data to a file, and read that")

// A token is a word, an operator, or a quote around a string. The code in an f-string has tokens too.
type token struct {
	start, end int32
	// depth is how many brackets are around it.
	depth int32
	// indent is the column of a token that starts a logical line, and -1 for any other.
	indent int32
}

// A text is code with its tokens.
type text struct {
	code   string
	tokens []token
	// isBroken says that the code ends inside a bracket, a string or a line, or nests too deeply.
	isBroken bool
}

// word returns the token at i, or "" if there is none.
func (t *text) word(i int) string {
	if i < 0 || i >= len(t.tokens) {
		return ""
	}
	return t.code[t.tokens[i].start:t.tokens[i].end]
}

// has reports whether the tokens from i on are these.
func (t *text) has(i int, words ...string) bool {
	for j, word := range words {
		if t.word(i+j) != word {
			return false
		}
	}
	return true
}

// closing returns the index of the token that closes the bracket at i.
func (t *text) closing(i int) int {
	j := i + 1
	for j < len(t.tokens) && t.tokens[j].depth > t.tokens[i].depth {
		j++
	}
	return j
}

type scanner struct {
	text
	at        int
	lineStart int
	inLine    bool // the logical line has a token
}

// scan needs code whose lines end in "\n".
func scan(code string) (*text, error) {
	s := &scanner{text: text{code: code}}
	s.scanCode(0, false)
	if len(s.tokens) > maxTokens {
		return nil, ErrTooLong
	}
	return &s.text, nil
}

func (s *scanner) more() bool { return s.at < len(s.code) && !s.isBroken && len(s.tokens) <= maxTokens }

func (s *scanner) sees(prefix string) bool { return strings.HasPrefix(s.code[s.at:], prefix) }

// take makes a token of the next size bytes.
func (s *scanner) take(size, depth int) {
	indent := -1
	if !s.inLine {
		indent = s.at - s.lineStart
	}
	s.inLine = true
	s.tokens = append(s.tokens, token{int32(s.at), int32(s.at + size), int32(depth), int32(indent)})
	s.at += size
}

// scanCode stops before a closing bracket, and in a field of an f-string before the format too.
func (s *scanner) scanCode(depth int, isField bool) {
	s.isBroken = s.isBroken || depth > maxDepth
	for s.more() {
		switch c := s.code[s.at]; {
		case c == '\n':
			s.at++
			s.lineStart = s.at
			s.inLine = depth > 0
		case c == ' ' || c == '\t' || c == '\f':
			s.at++
		case c == '\\':
			s.at += 2
			s.isBroken = s.at >= len(s.code)
		case c == '#':
			comment, _, _ := strings.Cut(s.code[s.at:], "\n")
			s.at += len(comment)
		case c == '(' || c == '[' || c == '{':
			s.scanBrackets(depth)
		case c == ')' || c == ']' || c == '}' || c == ':' && isField:
			s.isBroken = depth == 0
			return
		case c == '"' || c == '\'':
			s.scanString(depth, "")
		case isWordByte(c):
			s.scanWord(depth)
		default:
			s.take(s.operatorSize(), depth)
		}
	}
	s.isBroken = s.isBroken || depth > 0
}

func (s *scanner) scanBrackets(depth int) {
	s.take(1, depth)
	s.scanCode(depth+1, false)
	if s.more() {
		s.take(1, depth)
	}
}

// operatorSize tells a comparison from an assignment, which always ends in a token "=".
func (s *scanner) operatorSize() int {
	for _, operator := range []string{"==", "!=", "<=", ">=", "<<", ">>"} {
		if s.sees(operator) {
			return 2
		}
	}
	return 1
}

func isWordByte(c byte) bool {
	return c == '_' || c >= 0x80 || '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
}

func (s *scanner) scanWord(depth int) {
	size := 1
	for s.at+size < len(s.code) && isWordByte(s.code[s.at+size]) {
		size++
	}
	word := s.code[s.at : s.at+size]
	s.take(size, depth)
	if s.sees(`"`) || s.sees("'") {
		s.scanString(depth, strings.ToLower(word))
	}
}

func (s *scanner) scanString(depth int, prefix string) {
	quote := s.code[s.at : s.at+1]
	if triple := strings.Repeat(quote, 3); s.sees(triple) {
		quote = triple
	}
	hasFields := prefix == "f" || prefix == "rf" || prefix == "fr"
	s.take(len(quote), depth)
	for s.more() {
		switch c := s.code[s.at]; {
		case c == quote[0] && s.sees(quote):
			s.take(len(quote), depth)
			return
		case c == '\n' && len(quote) == 1:
			s.isBroken = true
		case prefix == "f" && s.sees(`\N{`):
			s.at += 3
		case c == '\\' && !s.sees(`\{`), hasFields && s.sees("{{"):
			s.at += 2
		case hasFields && c == '{':
			s.scanField(depth + 1)
		default:
			s.at++
		}
	}
	s.isBroken = true
}

func (s *scanner) scanField(depth int) {
	s.at++
	s.scanCode(depth, true)
	for s.more() && s.code[s.at] != '}' {
		if s.code[s.at] == '{' {
			s.scanField(depth + 1)
		} else {
			s.at++
		}
	}
	s.at++
}
