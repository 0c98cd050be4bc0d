package source

import (
	"fmt"
	"slices"
	"strings"
)

// ignoredMethods are special methods that Monty lets a class define, but never calls. Without a refusal,
// an object whose __bool__ says False would be true.
var ignoredMethods = strings.Fields(`__bool__ __len__ __ne__ __lt__ __le__ __gt__ __ge__ __getattr__ __getattribute__
	__setattr__ __get__ __set__ __set_name__ __del__ __await__ __format__ __reversed__ __iadd__ __isub__ __imul__ __ior__
	__iand__ __class_getitem__ __fspath__ __bytes__`)

// An IgnoredMethodError refuses code that defines one of them.
type IgnoredMethodError struct {
	Name string
	Line int
}

func (e *IgnoredMethodError) Error() string {
	return fmt.Sprintf("line %d defines %s, which would never be called", e.Line, e.Name)
}

func (t *text) checkMethods() error {
	for i, tok := range t.tokens {
		if t.word(i) == "def" && slices.Contains(ignoredMethods, t.word(i+1)) {
			return &IgnoredMethodError{Name: t.word(i + 1), Line: 1 + strings.Count(t.code[:tok.start], "\n")}
		}
	}
	return nil
}
