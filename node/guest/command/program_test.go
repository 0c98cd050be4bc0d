package command

import (
	"strings"
	"testing"

	"skerry.dev/skerry/proto/e2b/processpb"
)

func TestProgramOfShowsNoArgumentOrValue(t *testing.T) {
	for line, want := range map[string]string{
		`/usr/bin/curl,-c,secret`:               "curl",
		`/bin/bash,-i,-l`:                       "bash",
		`/bin/bash,-c`:                          "bash",
		`/bin/bash,-l,-c, ./run.sh secret`:      "run.sh",
		`/bin/bash,-l,-c,'git' 'secret'`:        "git",
		`/bin/bash,-l,-c,KEY=secret make`:       "bash",
		`/bin/bash,-l,-c,"secret`:               "bash",
		`sh,-l,-c,exec "$@",sh,/bin/cat,secret`: "cat",
	} {
		words := strings.Split(line, ",")
		if got := programOf(&processpb.Config{Cmd: words[0], Args: words[1:]}); got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}
