package piston

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func TestALongListIsRefusedWithoutBeingKept(t *testing.T) {
	const start = `{"language": "python", "version": "*", "files": [{"content": "1"}`
	for text, want := range map[string]string{
		start + strings.Repeat(", {}", 100_000) + "]}":                       "files can have at most",
		start + `], "args": [""` + strings.Repeat(`, ""`, 100_000) + "]}":    "args can have at most",
		start + `], "args": ["a"` + strings.Repeat(`, ""`, maxArgs-1) + "]}": "<nil>",
	} {
		var body request
		if err := json.Unmarshal([]byte(text), &body); err != nil {
			t.Fatal(err)
		}
		job := body.job()
		if kept := max(len(job.Files), len(job.Args)); kept > maxEntries+1 {
			t.Errorf("it has kept %d entries", kept)
		}
		if _, err := readJob(job); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
