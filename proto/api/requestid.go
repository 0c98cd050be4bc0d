package api

import "strings"

// HeaderRequestID names a request in every log. Each answer has it, and a client, or a
// proxy in front, may choose it.
const HeaderRequestID = "X-Request-Id"

// IsRequestID reports whether a client's ID is taken: 8 to 128 letters, digits and
// "-_.:=". One that looks like a key is not, since it would be logged.
func IsRequestID(id string) bool {
	if len(id) < 8 || len(id) > 128 || strings.Contains(id, "e2b_") || strings.Contains(id, "skerry_") {
		return false
	}
	return !strings.ContainsFunc(id, func(c rune) bool {
		isLetter := ('a' <= c && c <= 'z') || ('A' <= c && c <= 'Z')
		isDigit := '0' <= c && c <= '9'
		return !isLetter && !isDigit && !strings.ContainsRune("-_.:=", c)
	})
}
