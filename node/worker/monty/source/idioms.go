package source

import (
	"slices"
	"strings"
)

// The edits here make idioms work that are in much of the code that an isolate gets.

const (
	// These come before an expression that names a method, and afterMethod after it.
	beforeBound   = "lambda *_skerry_args: "
	beforeUnbound = "lambda _skerry_str, *_skerry_args: _skerry_"
	afterMethod   = "(*_skerry_args)"

	beforeEncoding = "**" + Helpers + ".utf8("
	afterEncoding  = ", _skerry_end=0)"
)

// attributes are the public ones that CPython's most common types have.
var attributes = map[string][]string{
	"str": strings.Fields(`capitalize casefold center count encode endswith expandtabs find format format_map index
		isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle isupper join
		ljust lower lstrip maketrans partition removeprefix removesuffix replace rfind rindex rjust rpartition rsplit
		rstrip split splitlines startswith strip swapcase title translate upper zfill`),
	"list":  strings.Fields("append clear copy count extend index insert pop remove reverse sort"),
	"tuple": strings.Fields("count index"),
	"dict":  strings.Fields("clear copy fromkeys get items keys pop popitem setdefault update values"),
	"set": strings.Fields(`add clear copy difference difference_update discard intersection intersection_update
		isdisjoint issubset issuperset pop remove symmetric_difference symmetric_difference_update union update`),
	"int": strings.Fields(`as_integer_ratio bit_count bit_length conjugate denominator from_bytes imag is_integer
		numerator real to_bytes`),
	"float": strings.Fields("as_integer_ratio conjugate from_number fromhex hex imag is_integer real"),
}

// CPythonHas reports whether a common built-in type has a public attribute there, which Monty may lack.
func CPythonHas(typeName, attribute string) bool {
	return slices.Contains(attributes[typeName], attribute)
}

func (t *text) idiomEdits() (edits []edit) {
	for i := range t.tokens {
		if t.word(i+1) != "(" || t.word(i+2) == ")" || t.word(i-1) == "def" {
			continue
		}
		isMethod := t.word(i-1) == "."
		switch name := t.word(i); {
		case !isMethod && (name == "hasattr" || name == "next" && t.isGenerator(i+2)):
			edits = append(edits, t.replace(i, i, Helpers+"."+name))
		case !isMethod && (name == "map" || name == "filter"):
			edits = append(edits, t.methodEdits(i+2)...)
		case name == "sorted" || name == "min" || name == "max" || name == "sort" || name == "groupby":
			if key, found := t.keyword(i+1, "key"); found {
				edits = append(edits, t.methodEdits(key+2)...)
			}
		case isMethod && (name == "read_text" || name == "write_text"):
			if encoding, found := t.keyword(i+1, "encoding"); found {
				edits = append(edits, t.surround(encoding, t.argumentEnd(encoding), beforeEncoding, afterEncoding)...)
			}
		}
	}
	return edits
}

// methodEdits wrap an argument such as counts.get or str.lower in a function. Monty can call a method of
// a built-in type, but has no value for one.
func (t *text) methodEdits(first int) []edit {
	last := t.argumentEnd(first)
	name := t.word(last)
	isMethod := CPythonHas("str", name) || CPythonHas("dict", name) || CPythonHas("list", name)
	switch {
	case !isMethod || last-first < 2 || !t.isDotted(first, last):
		return nil
	case last-first == 2 && t.word(first) == "str":
		return t.surround(first, last, beforeUnbound, afterMethod)
	}
	return t.surround(first, last, beforeBound, afterMethod)
}

// isDotted reports whether some tokens are a name or a plain string, and then only attributes.
func (t *text) isDotted(first, last int) bool {
	if quote := t.word(first); (quote == `"` || quote == "'") && t.word(first+1) == quote {
		first++
	}
	for i := first + 1; i <= last; i += 2 {
		if t.word(i) != "." {
			return false
		}
	}
	return (last-first)%2 == 0
}

// isGenerator reports whether the argument that starts at first is a generator expression.
func (t *text) isGenerator(first int) bool {
	if t.word(first) == "(" && t.closing(first) == t.argumentEnd(first) {
		first++
	}
	for i, last := first, t.argumentEnd(first); i <= last; i++ {
		if t.word(i) == "for" && t.tokens[i].depth == t.tokens[first].depth {
			return true
		}
	}
	return false
}

// keyword returns where a call, whose bracket is at open, has the argument of that name.
func (t *text) keyword(open int, name string) (at int, found bool) {
	for i, end := open+1, t.closing(open); i < end; i++ {
		if t.has(i, name, "=") && t.tokens[i].depth == t.tokens[open].depth+1 {
			return i, true
		}
	}
	return 0, false
}

// argumentEnd returns the last token before the next comma or closing bracket at the depth of first.
func (t *text) argumentEnd(first int) int {
	depth := t.tokens[first].depth
	last := first
	for last+1 < len(t.tokens) && t.tokens[last+1].depth >= depth {
		if t.word(last+1) == "," && t.tokens[last+1].depth == depth {
			break
		}
		last++
	}
	return last
}

func (t *text) surround(first, last int, before, after string) []edit {
	start, end := t.tokens[first].start, t.tokens[last].end
	return []edit{{start, start, before}, {end, end, after}}
}
