package source

import "slices"

const caughtClass = Helpers + ".caught()"

// replace returns an edit of the tokens from first to last.
func (t *text) replace(first, last int, with string) edit {
	return edit{t.tokens[first].start, t.tokens[last].end, with}
}

// toolErrorEdits make ToolError work. Monty's exceptions can have neither a class of their own nor
// attributes, so a tool's error is a built-in one, which the helpers know by its message.
func (t *text) toolErrorEdits() (edits []edit) {
	exceptions := map[string]bool{} // variables that may hold one
	inExcept := false
	for i, tok := range t.tokens {
		switch word := t.word(i); {
		case word == "except":
			inExcept = true
		case word == ":" && tok.depth == 0:
			inExcept = false
		case inExcept && word == "ToolError" && t.word(i-1) != ".":
			edits = append(edits, t.replace(i, i, caughtClass))
		case inExcept && word == "as":
			exceptions[t.word(i+1)] = true
		case t.has(i, "isinstance", "(") && t.word(t.closing(i+1)-1) == "ToolError":
			edits = append(edits, t.replace(i, i, Helpers+".isinstance"))
			exceptions[t.word(i+2)] = true
		}
	}
	for i := range t.tokens {
		isOwn := slices.Contains([]string{"tool", "name", "message"}, t.word(i+2))
		if isOwn && t.word(i+1) == "." && exceptions[t.word(i)] && t.word(i-1) != "." {
			edits = append(edits, t.replace(i, i, Helpers+".view("+t.word(i)+")"))
		}
	}
	return edits
}
