package recorder

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strings"

	"skerry.dev/skerry/proto/api"
)

// maxLineBytes is the most that a guest sends in one line of a cell's output.
const maxLineBytes = 33 << 20

// resultFormats are those of a result that are named if it has no text.
var resultFormats = []string{"png", "jpeg", "svg", "pdf", "html", "markdown", "latex", "json", "javascript"}

func readCell(r *Recorder, req *request) (Exchange, error) {
	body, err := req.readAll()
	if err != nil {
		return nil, err
	}
	var cell struct {
		Code      *string           `json:"code"`
		ContextID string            `json:"context_id"`
		Language  string            `json:"language"`
		EnvVars   map[string]string `json:"env_vars"`
	}
	if isMalformed := json.Unmarshal(body, &cell) != nil; isMalformed || cell.Code == nil {
		return unrecorded{}, nil
	}
	c := r.newCall(api.StepCell, *cell.Code)
	c.language = cell.Language
	c.context = cell.ContextID
	c.setVariables(cell.EnvVars)
	return &cellExchange{Call: c, line: buffer{budget: &r.held}}, r.enter(req, c)
}

// A cellExchange is also the parser of its answer, which is lines of JSON.
type cellExchange struct {
	*Call
	line      buffer
	isSkipped bool // there is no room for the line
	hasFailed bool
}

func (e *cellExchange) Answered(resp *http.Response, err error) {
	if e.isAccepted(resp, err) {
		resp.Body = &tap{ReadCloser: resp.Body, parser: e}
	}
}

func (e *cellExchange) write(data []byte) {
	for len(data) > 0 {
		part, rest, isWhole := bytes.Cut(data, []byte("\n"))
		data = rest
		e.isSkipped = e.isSkipped || len(e.line.data)+len(part) > maxLineBytes || !e.line.add(part)
		if !isWhole {
			return
		}
		if hasEnded := e.takeLine(); hasEnded && e.hasFailed {
			e.end(api.StepFailed, "")
		} else if hasEnded {
			e.end(api.StepOK, "")
		}
		e.line.release()
		e.isSkipped = false
	}
}

func (e *cellExchange) close() {
	e.line.release()
	e.interrupt() // unless it has ended
}

func (e *cellExchange) takeLine() (hasEnded bool) {
	var line struct{ Type, Text, Name, Value, Traceback string }
	if !e.isSkipped {
		_ = json.Unmarshal(e.line.data, &line) // a field of another type is left empty
	}
	if line.Type == "result" && line.Text == "" {
		line.Text = "[" + strings.Join(formatsIn(e.line.data), ", ") + "]"
	}

	e.recorder.mu.Lock()
	defer e.recorder.mu.Unlock()
	switch {
	case e.isSkipped:
		e.output.stdout.skip(uint64(len(e.line.data)) + 1)
	case line.Type == "stdout":
		e.output.stdout.write([]byte(line.Text))
	case line.Type == "stderr":
		e.output.stderr.write([]byte(line.Text))
	case line.Type == "result":
		e.output.addResult(line.Text)
	case line.Type == "error":
		e.hasFailed = true
		e.failure = excerptOf(strings.TrimSpace(line.Name + ": " + line.Value + "\n" + line.Traceback))
	}
	return line.Type == "end_of_execution"
}

func formatsIn(line []byte) (formats []string) {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(line, &fields) // then it has none
	for _, format := range resultFormats {
		if fields[format] != nil {
			formats = append(formats, format)
		}
	}
	return formats
}
