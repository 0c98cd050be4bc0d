package cellapi

import (
	"unicode/utf16"
	"unicode/utf8"
)

// appendASCIIString appends text as a JSON string in ASCII, since the JS SDK
// corrupts UTF-8 that is split between chunks. Invalid bytes become U+FFFD.
func appendASCIIString(dst, text []byte) []byte {
	dst = append(dst, '"')
	for _, r := range string(text) {
		switch {
		case r == '"' || r == '\\':
			dst = append(dst, '\\', byte(r))
		case r == '\n':
			dst = append(dst, '\\', 'n')
		case ' ' <= r && r <= '~':
			dst = append(dst, byte(r))
		default:
			dst = appendEscape(dst, r)
		}
	}
	return append(dst, '"')
}

// EscapeNonASCII returns the same JSON in ASCII.
func EscapeNonASCII(json []byte) []byte {
	dst := make([]byte, 0, len(json))
	for _, r := range string(json) {
		if r < utf8.RuneSelf {
			dst = append(dst, byte(r))
		} else {
			dst = appendEscape(dst, r)
		}
	}
	return dst
}

func appendEscape(dst []byte, r rune) []byte {
	if r > 0xffff {
		high, low := utf16.EncodeRune(r)
		return appendEscape(appendEscape(dst, high), low)
	}
	const hex = "0123456789abcdef"
	return append(dst, '\\', 'u', hex[r>>12&15], hex[r>>8&15], hex[r>>4&15], hex[r&15])
}

// wholeRunes returns the length of data without a last character that more
// bytes could complete.
func wholeRunes(data []byte) int {
	for i := len(data) - 1; i >= 0 && i > len(data)-utf8.UTFMax; i-- {
		if utf8.RuneStart(data[i]) {
			if !utf8.FullRune(data[i:]) {
				return i
			}
			break
		}
	}
	return len(data)
}
