package skerry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"skerry.dev/skerry/proto/api"
)

func callLine(name, arguments string) string {
	return fmt.Sprintf(`{"type":"tool_call","id":"1","name":%q,"arguments":%s}`+"\n", name, arguments)
}

// withGuest returns a sandbox whose cells give lines, and end once take has accepted a result.
func withGuest(t *testing.T, lines string, take func(api.ToolResult) (status int)) *Sandbox {
	answered := make(chan struct{}, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var result api.ToolResult
		if err := json.NewDecoder(r.Body).Decode(&result); err != nil {
			t.Error(err)
		}
		if r.URL.Path == api.ToolResultPath {
			status := take(result)
			w.WriteHeader(status)
			if status == http.StatusNoContent {
				answered <- struct{}{}
			}
			return
		}
		fmt.Fprint(w, lines)
		w.(http.Flusher).Flush()
		select {
		case <-answered:
			fmt.Fprintln(w, `{"type":"end_of_execution"}`)
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(server.Close)
	return &Sandbox{client: New(server.URL, "")}
}

func TestNewToolChecksArgumentsAndResults(t *testing.T) {
	type arguments struct {
		Word  string    `json:"word"`
		Count int       `json:"count,omitempty"`
		When  time.Time `json:"when,omitzero"`
	}
	var sandbox *Sandbox
	tool := NewTool("say", "", func(ctx context.Context, a arguments) (any, error) {
		switch a.Word {
		case "fail":
			return nil, errors.New("no good")
		case "channel":
			return make(chan int), nil
		case "nested":
			return sandbox.RunCell(ctx, Cell{Language: "PY"})
		}
		return strings.Repeat(a.Word, a.Count), nil
	})
	const schema = `{"type":"object","properties":{"word":{"type":"string"},"count":{"type":"number"},` +
		`"when":{"type":"string"}},"required":["word"]}`
	if string(tool.InputSchema) != schema {
		t.Errorf("its schema is %s", tool.InputSchema)
	}
	for given, want := range map[string]string{
		`{"word":"a","count":2}`:       `"aa"`,
		`{"count":2}`:                  "TypeError: word is required",
		`{"word":1}`:                   "TypeError: json: cannot unmarshal number",
		`{"word":"a","more":1}`:        `TypeError: json: unknown field "more"`,
		`{"word":"fail"}`:              "Error: no good",
		`{"word":"channel"}`:           "TypeError: it has run, but its result is not JSON",
		`{"word":"nested"}`:            "Error: a tool cannot run a cell in the context that is waiting",
		`{"word":"a","count":-1}`:      "Panic: ",
		`{"word":"a","count":9000000}`: "TooLarge: it has run",
	} {
		got := make(chan string, 1)
		sandbox = withGuest(t, callLine("say", given), func(result api.ToolResult) int {
			if result.Error != nil {
				result.Result = []byte(result.Error.Error())
			}
			got <- string(result.Result)
			return http.StatusNoContent
		})
		if _, err := sandbox.RunCell(t.Context(), Cell{Tools: []Tool{tool}}); err != nil {
			t.Fatal(err)
		}
		if text := <-got; !strings.HasPrefix(text, want) {
			t.Errorf("%s gave %.200s, want %s", given, text, want)
		}
	}
}

func TestASandboxRunsOnlyWhatWasDeclared(t *testing.T) {
	wait := Tool{Name: "wait", Run: func(ctx context.Context, _ json.RawMessage) (any, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	}}
	for mention, test := range map[string]struct {
		lines   string
		started map[string]int
	}{
		"none of the cell's tools": {callLine("other", "{}"), nil},
		"malformed":                {callLine("wait", "[]"), nil},
		"over 2 calls at once":     {strings.Repeat(callLine("wait", "{}"), 100), map[string]int{"wait": 2}},
	} {
		sandbox := withGuest(t, test.lines, func(api.ToolResult) int { return http.StatusGone })
		_, err := sandbox.RunCell(t.Context(), Cell{Tools: []Tool{wait}, ToolConcurrency: 2})
		cut, ok := errors.AsType[*InterruptedError](err)
		if !ok || !strings.Contains(err.Error(), mention) || !maps.Equal(cut.ToolCalls, test.started) {
			t.Errorf("got %v, want it to mention %q", err, mention)
		}
	}
}

func TestAResultIsSentAgainAndItsToolIsNotRun(t *testing.T) {
	t.Parallel()
	for _, failures := range []int32{1, resultAttempts} {
		var runs, sends atomic.Int32
		tool := NewTool("count", "", func(context.Context, struct{}) (int32, error) { return runs.Add(1), nil })
		sandbox := withGuest(t, callLine("count", "{}"), func(api.ToolResult) int {
			if sends.Add(1) <= failures {
				return http.StatusServiceUnavailable
			}
			return http.StatusNoContent
		})
		_, err := sandbox.RunCell(t.Context(), Cell{Tools: []Tool{tool}})
		if lost := StatusOf(err) == http.StatusServiceUnavailable; runs.Load() != 1 || lost != (failures > 1) {
			t.Errorf("after %d failures it has run %d times, and gave %v", failures, runs.Load(), err)
		}
	}
}
