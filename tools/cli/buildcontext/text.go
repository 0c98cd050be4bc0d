package buildcontext

import (
	"fmt"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ReadText reads a Dockerfile or its list of ignored files, in UTF-8 or, with a byte order mark, in UTF-16.
func ReadText(name string) (string, error) {
	data, err := os.ReadFile(name)
	if err != nil {
		return "", err
	}
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(data))
	if err != nil {
		return "", fmt.Errorf("%s: %w", name, err)
	}
	if !strings.Contains(text, "\n") { // lines end as on an old Mac
		text = strings.ReplaceAll(text, "\r", "\n")
	}
	for i, line := range strings.Split(text, "\n") {
		if !utf8.ValidString(line) && !strings.HasPrefix(strings.TrimSpace(line), "#") {
			return "", fmt.Errorf("%s: line %d is not in UTF-8; save the file as that", name, i+1)
		}
	}
	return strings.ToValidUTF8(text, "?"), nil
}
