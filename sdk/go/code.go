package skerry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"skerry.dev/skerry/proto/api"
)

// An Execution is what a cell produced.
type Execution struct {
	Stdout, Stderr string
	// Value is the text of the cell's last expression, if it has one.
	Value string
	// Error is "Name: message" if the cell raised an exception.
	Error string
}

// RunCode runs a Python cell in the sandbox's default context.
func (s *Sandbox) RunCode(ctx context.Context, code string) (Execution, error) {
	header := http.Header{}
	header.Set(api.HeaderSandboxID, s.SandboxID)
	header.Set(api.HeaderSandboxPort, api.InterpreterPort)
	header.Set(api.HeaderAccessToken, s.EnvdAccessToken)
	resp, err := s.client.send(ctx, http.MethodPost, "/execute", header, map[string]string{"code": code})
	if err != nil {
		return Execution{}, err
	}
	defer resp.Body.Close()

	var result Execution
	var stdout, stderr strings.Builder
	lines := json.NewDecoder(http.MaxBytesReader(nil, resp.Body, maxReplyBytes))
	for {
		var line struct {
			Type, Text, Name, Value string
			Main                    bool `json:"is_main_result"`
		}
		err := lines.Decode(&line)
		switch {
		case errors.Is(err, io.EOF):
			result.Stdout, result.Stderr = stdout.String(), stderr.String()
			return result, nil
		case err != nil:
			return Execution{}, fmt.Errorf("reading the cell's output: %w", err)
		case line.Type == "stdout":
			stdout.WriteString(line.Text)
		case line.Type == "stderr":
			stderr.WriteString(line.Text)
		case line.Type == "result" && line.Main:
			result.Value = line.Text
		case line.Type == "error":
			result.Error = line.Name + ": " + line.Value
		}
	}
}
