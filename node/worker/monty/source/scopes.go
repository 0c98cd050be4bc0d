package source

import "slices"

// A Scope is the bytes of a function, or of a whole cell.
type Scope struct {
	Start   int32 `json:"start"`
	End     int32 `json:"end"`
	IsAsync bool  `json:"isAsync,omitzero"`
}

// Scopes are in the order of their starts.
type Scopes []Scope

// IsAsync reports whether the code at an offset is in an `async def`, or at the top of a cell that awaits there.
func (s Scopes) IsAsync(offset int32) bool {
	for _, scope := range slices.Backward(s) {
		if scope.Start <= offset && offset < scope.End {
			return scope.IsAsync
		}
	}
	return false
}

func (t *text) scopes() Scopes {
	scopes := Scopes{{End: int32(len(t.code))}}
	var line int    // the first token of the logical line
	var inner int32 // where the functions that have been found end
	for i, tok := range t.tokens {
		if tok.indent >= 0 {
			line = i
		}
		switch t.word(i) {
		case "def":
			scopes = append(scopes, Scope{tok.start, t.blockEnd(line), t.word(i-1) == "async"})
		case "lambda":
			scopes = append(scopes, Scope{tok.start, t.lambdaEnd(i), false})
		case "await":
			scopes[0].IsAsync = scopes[0].IsAsync || tok.start >= inner
			continue
		default:
			continue
		}
		inner = max(inner, scopes[len(scopes)-1].End)
	}
	return scopes
}

// blockEnd returns the offset at which the statement that starts with the token at i ends.
func (t *text) blockEnd(i int) int32 {
	for _, tok := range t.tokens[i+1:] {
		if 0 <= tok.indent && tok.indent <= t.tokens[i].indent {
			return tok.start
		}
	}
	return int32(len(t.code))
}

// lambdaEnd returns the offset at which the lambda at i ends.
func (t *text) lambdaEnd(i int) int32 {
	inBody := false
	for j := i + 1; j < len(t.tokens); j++ {
		tok, word := t.tokens[j], t.word(j)
		if tok.depth > t.tokens[i].depth {
			continue
		}
		if tok.depth < t.tokens[i].depth || tok.indent >= 0 || inBody && (word == "," || word == ";" || word == "for") {
			return tok.start
		}
		inBody = inBody || word == ":"
	}
	return int32(len(t.code))
}
