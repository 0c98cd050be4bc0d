package cellapi

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// maxErrorBytes is repeated in lines.py and lines.js.
const maxErrorBytes = 256 << 10

// AppendTextLine appends the line for some output, without its end.
func AppendTextLine(line []byte, from Descriptor, text []byte, at time.Time) []byte {
	line = appendASCIIString(append(line, `{"type":"`+from.String()+`","text":`...), text)
	line = strconv.AppendInt(append(line, `,"timestamp":`...), at.UnixNano(), 10)
	return append(line, '}')
}

// CountLine gives a cell its execution count.
func CountLine(count int) []byte {
	return fmt.Appendf(nil, `{"type":"number_of_executions","execution_count":%d}`, count)
}

// ErrorLine reports a cell's error. It leaves out the middle of a long text.
func ErrorLine(name, value, traceback string) []byte {
	line := appendASCIIString([]byte(`{"type":"error","name":`), clip(name))
	line = appendASCIIString(append(line, `,"value":`...), clip(value))
	line = appendASCIIString(append(line, `,"traceback":`...), clip(traceback))
	return append(line, '}')
}

func clip(text string) []byte {
	if len(text) <= maxErrorBytes {
		return []byte(text)
	}
	const half = maxErrorBytes / 2
	middle := utf8.RuneCountInString(text[half : len(text)-half])
	return fmt.Appendf(nil, "%s\n[%d characters left out]\n%s", text[:half], middle, text[len(text)-half:])
}

// resultField returns the field that a result has for a MIME type, if any. It
// matches _FIELDS in lines.py.
func resultField(mime string) string {
	switch mime {
	case "text/plain":
		return "text"
	case "image/svg+xml":
		return "svg"
	case "text/html", "text/markdown", "text/latex", "image/png", "image/jpeg",
		"application/pdf", "application/json", "application/javascript", "e2b/chart", "e2b/data":
		return mime[strings.IndexByte(mime, '/')+1:]
	}
	return ""
}

// ResultLine describes a value, given its representations by MIME type. If its text is as the
// language would write the value, isLiteral is set, and a string loses its quotes.
func ResultLine(bundle map[string]json.RawMessage, isMain, isLiteral bool) ([]byte, error) {
	result := map[string]any{"type": "result", "is_main_result": isMain}
	extra := make(map[string]json.RawMessage)
	for mime, value := range bundle {
		var text string
		switch field := resultField(mime); {
		case field == "":
			extra[mime] = value
			result["extra"] = extra
		case field == "text" && isLiteral && json.Unmarshal(value, &text) == nil:
			result[field] = unquote(text)
		case (field == "png" || field == "jpeg" || field == "pdf") && json.Unmarshal(value, &text) == nil:
			result[field] = strings.ReplaceAll(text, "\n", "") // some kernels wrap their base64
		default:
			result[field] = value
		}
	}
	line, err := json.Marshal(result)
	return EscapeNonASCII(line), err
}

func unquote(text string) string {
	if n := len(text); n >= 2 && text[0] == text[n-1] && (text[0] == '"' || text[0] == '\'') {
		return text[1 : n-1]
	}
	return text
}
