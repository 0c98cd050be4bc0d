package quickjs

import (
	"time"

	"skerry.dev/skerry/proto/isolatepb"
)

// A hostEvent is one of the ABI's, of any type.
type hostEvent struct {
	Type string `json:"type"`

	Count      int32             `json:"count,omitempty"`
	Language   string            `json:"language,omitempty"`
	Cwd        string            `json:"cwd,omitempty"`
	LingerMs   *int64            `json:"lingerMs,omitempty"`
	SandboxEnv map[string]string `json:"sandboxEnv,omitempty"`
	Env        map[string]string `json:"env,omitempty"`
	Tools      []tool            `json:"tools,omitempty"`

	ID    uint64   `json:"id,omitempty"`
	Error *failure `json:"error,omitempty"`

	Status     int32       `json:"status,omitempty"`
	StatusText string      `json:"statusText,omitempty"`
	URL        string      `json:"url,omitempty"`
	Redirected bool        `json:"redirected,omitempty"`
	Headers    [][2]string `json:"headers,omitempty"`
}

type tool struct {
	Name        string `json:"name"`
	Description string `json:"description"`
}

type failure struct {
	Name    string `json:"name"`
	Message string `json:"message"`
}

func failureOf(e *isolatepb.Exception) *failure {
	if e == nil {
		return nil
	}
	return &failure{Name: e.GetName(), Message: e.GetMessage()}
}

// argumentsOf returns those of Runtime.event, or none for an event that is newer than this program.
func argumentsOf(in *instance, event *isolatepb.Event) []value {
	switch kind := event.GetKind().(type) {
	case *isolatepb.Event_Cell:
		return []value{in.newJSON(cellEvent(kind.Cell)), in.newString(kind.Cell.GetCode())}
	case *isolatepb.Event_ToolResult:
		r := kind.ToolResult
		outcome := hostEvent{Type: "tool", ID: r.GetId(), Error: failureOf(r.GetError())}
		return []value{in.newJSON(outcome), in.newString(string(r.GetResult()))}
	case *isolatepb.Event_FetchResult:
		return []value{in.newJSON(fetchEvent(kind.FetchResult)), in.newBytes(kind.FetchResult.GetBody())}
	case *isolatepb.Event_TimerDue:
		return []value{in.newString(`{"type":"timer"}`)}
	case *isolatepb.Event_CancelCell:
		return []value{in.newString(`{"type":"cancel"}`)}
	case *isolatepb.Event_NewCopy:
		return []value{in.newString(`{"type":"copy"}`)}
	default:
		return nil
	}
}

func cellEvent(cell *isolatepb.Cell) hostEvent {
	event := hostEvent{
		Type:       "cell",
		Count:      cell.GetCount(),
		Language:   cell.GetLanguage(),
		Cwd:        cell.GetCwd(),
		LingerMs:   new(time.Duration(cell.GetLingerNanos()).Milliseconds()),
		SandboxEnv: cell.GetSandboxEnv(),
		Env:        cell.GetEnv(),
	}
	for _, t := range cell.GetTools() {
		event.Tools = append(event.Tools, tool{Name: t.GetName(), Description: t.GetDescription()})
	}
	return event
}

func fetchEvent(result *isolatepb.FetchResult) hostEvent {
	event := hostEvent{
		Type:       "fetch",
		ID:         result.GetId(),
		Error:      failureOf(result.GetError()),
		Status:     result.GetStatus(),
		StatusText: result.GetStatusText(),
		URL:        result.GetUrl(),
		Redirected: result.GetRedirected(),
	}
	for _, header := range result.GetHeaders() {
		event.Headers = append(event.Headers, [2]string{header.GetName(), fromLatin1(header.GetValue())})
	}
	return event
}

// In JavaScript, each character of a header's value stands for one byte.

func fromLatin1(value []byte) string {
	characters := make([]rune, len(value))
	for i, b := range value {
		characters[i] = rune(b)
	}
	return string(characters)
}

func toLatin1(value string) []byte {
	encoded := make([]byte, 0, len(value))
	for _, character := range value {
		encoded = append(encoded, byte(character))
	}
	return encoded
}
