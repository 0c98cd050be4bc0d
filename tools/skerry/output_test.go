package main

import (
	"strings"
	"testing"
	"text/tabwriter"
)

func TestAGuestsTextCannotSteerATerminal(t *testing.T) {
	for _, control := range []string{"\x1b", "\r", "\a", "\x7f", "\u009b", "\x9b", "\xff"} {
		var out strings.Builder
		text := "a" + control + "b"
		rows := &table{tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)}
		rows.row(text, "c")
		complain(&out, text)
		if err := rows.Flush(); err != nil {
			t.Fatal(err)
		}
		if err := writeJSON(&out, text, ""); err != nil || strings.Contains(out.String(), control) || strings.Count(out.String(), "b") < 3 {
			t.Errorf("%q was shown as %q (%v)", text, &out, err)
		}
	}
}
