package interp

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
)

// unseenResponse stands in for the client of a request that the daemon makes
// itself. Going through a stream warms the code that a real cell will use.
type unseenResponse struct {
	err error // the error that the kernel reported, if any
}

func (*unseenResponse) Header() http.Header { return http.Header{} }
func (*unseenResponse) WriteHeader(int)     {}
func (*unseenResponse) Flush()              {}

// Write looks for an error line. A stream never splits a line between writes.
func (r *unseenResponse) Write(lines []byte) (int, error) {
	for line := range bytes.Lines(lines) {
		var event struct{ Type, Traceback string }
		if json.Unmarshal(line, &event) == nil && event.Type == "error" {
			r.err = errors.New(event.Traceback)
		}
	}
	return len(lines), nil
}
