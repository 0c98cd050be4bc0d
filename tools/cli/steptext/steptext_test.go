package steptext

import (
	"strings"
	"testing"

	"skerry.dev/skerry/proto/api"
)

func TestOutputCannotPassForAHeading(t *testing.T) {
	step := api.TimelineStep{Stdout: "a\r\nError:\nb", Files: []api.StepFile{{Path: "/a\nError:"}}, FileCount: 3}
	text := Describe(step)
	if strings.Contains(text, "\nError:") || !strings.Contains(text, "  a\n  Error:\n  b\n") {
		t.Errorf("got %s", text)
	}
	if !strings.Contains(text, "and 2 more") {
		t.Errorf("the files that are left out are not counted in %s", text)
	}
}

func TestGistMarksACut(t *testing.T) {
	for input, want := range map[string]string{
		"a\n\tb ":               "a b",
		strings.Repeat("é", 60): strings.Repeat("é", 60),
		strings.Repeat("é", 61): strings.Repeat("é", 60) + "…",
	} {
		if got := Gist(api.TimelineStep{Input: input}); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
