package skerry

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// The lines of a cell's output are the guest's, and a real one sends none of these by itself.
func TestACellsOutputIsBoundedAndWhole(t *testing.T) {
	const end = `{"type":"end_of_execution"}` + "\n"
	stdout := func(text string) string { return fmt.Sprintf(`{"type":"stdout","text":%q}`+"\n", text) }
	for name, test := range map[string]struct{ lines, streamed, gathered string }{
		"unknown types are passed over": {`{"type":"new"}` + "\n" + stdout("a") + end, "a", "a"},
		"a form of the wrong type": {
			`{"html":1,"png":"?","type":"result","text":"t","is_main_result":true}` + "\n" + end, "t", "t",
		},
		"no end": {stdout("a"), "a<the cell's output ended early>", "<the cell's output ended early>"},
		"a piece over the limit": {stdout(strings.Repeat("x", 9000)) + stdout("a") + end,
			"<9028 skipped>a", "<the cell's output is over 5000 bytes; read it with StreamCell>"},
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				fmt.Fprint(w, test.lines)
			}))
			defer server.Close()
			sandbox := &Sandbox{client: New(server.URL, "", WithMaxReplyBytes(5000))}
			var streamed string
			for out, err := range sandbox.StreamCell(t.Context(), Cell{}) {
				streamed += out.Stdout
				switch {
				case err != nil:
					streamed += fmt.Sprintf("<%v>", err)
				case out.Skipped > 0:
					streamed += fmt.Sprintf("<%d skipped>", out.Skipped)
				case out.Result != nil:
					streamed += out.Result.Text
				}
			}
			all, err := sandbox.RunCode(t.Context(), "")
			gathered := all.Stdout + all.Value
			if err != nil {
				gathered += fmt.Sprintf("<%v>", err)
			}
			if streamed != test.streamed || gathered != test.gathered {
				t.Errorf("streamed %q and gathered %q, want %q and %q", streamed, gathered, test.streamed, test.gathered)
			}
		})
	}
}
