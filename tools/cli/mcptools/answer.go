package mcptools

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"skerry.dev/skerry/tools/cli/clip"
)

// With these, an answer stays under the 1 MiB that some clients take, however it has to be escaped.
const (
	maxStdoutBytes = 24 << 10
	maxResultBytes = 12 << 10
	maxStderrBytes = 8 << 10
	maxErrorBytes  = 8 << 10
	maxImageBytes  = 512 << 10 // of all together
	maxImages      = 10
)

// imageTypes are those that models take.
var imageTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}

// An answer is a tool's result, as it is put together.
type answer struct {
	mcp.CallToolResult
	images, imageBytes int
}

func (a *answer) text(text string) { a.Content = append(a.Content, &mcp.TextContent{Text: text}) }

func (a *answer) textf(format string, args ...any) { a.text(fmt.Sprintf(format, args...)) }

// output adds a stream under a heading, unless it is empty.
func (a *answer) output(heading string, stream *clip.Buffer) {
	if text := stream.String(); text != "" {
		a.text(heading + text)
	}
}

// data answers with JSON, for models and for programs.
func (a *answer) data(value any) error {
	text, err := json.Marshal(value)
	a.text(string(text))
	a.StructuredContent = value
	return err
}

func (a *answer) fail(message string) {
	clipped := clip.New(maxErrorBytes)
	_, _ = io.WriteString(clipped, message) // it cannot fail
	a.text(clipped.String())
	a.IsError = true
}

// image returns nil for what is no image, or one that there is no room for. The caller adds it.
func (a *answer) image(data []byte) mcp.Content {
	kind := http.DetectContentType(data)
	if !slices.Contains(imageTypes, kind) || a.images == maxImages || a.imageBytes+len(data) > maxImageBytes {
		return nil
	}
	a.images++
	a.imageBytes += len(data)
	return &mcp.ImageContent{Data: data, MIMEType: kind}
}
