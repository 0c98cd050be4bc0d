package output

import (
	"strings"
	"testing"
)

func TestAGuestsTextCannotControlATerminal(t *testing.T) {
	for _, control := range []string{"\x1b", "\r", "\a", "\x7f", "\u009b", "\x9b", "\xff"} {
		var out strings.Builder
		text := "a" + control + "b"
		rows := NewTable(&out)
		rows.Row(text, "c")
		Complain(&out, text)
		if err := rows.Flush(); err != nil {
			t.Fatal(err)
		}
		err := WriteJSON(&out, text, "")
		if err != nil || strings.Contains(out.String(), control) || strings.Count(out.String(), "b") < 3 {
			t.Errorf("%q was shown as %q (%v)", text, &out, err)
		}
	}
}
