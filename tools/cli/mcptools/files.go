package mcptools

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/clip"
)

const (
	// A read returns defaultReadBytes unless it asks for more.
	defaultReadBytes = 32 << 10
	maxReadBytes     = 128 << 10
	maxListedBytes   = 32 << 10

	encodingText   = "text"
	encodingBase64 = "base64"
)

var errEncoding = errors.New(`encoding must be "text" or "base64", or be left out`)

func addFileTools(server *mcp.Server) {
	readOnly := &mcp.ToolAnnotations{ReadOnlyHint: true}
	addTool(server, &mcp.Tool{
		Name:        "read_file",
		Title:       "Read a file",
		Annotations: readOnly,
		Description: "Read a file in a sandbox. Text comes as text, a small image as an image, and all else as base64. " +
			"A long file comes in parts.",
	}, within(readFile))
	addTool(server, &mcp.Tool{
		Name:        "write_file",
		Title:       "Write a file",
		Annotations: &mcp.ToolAnnotations{IdempotentHint: true},
		Description: "Make or replace a file in a sandbox, of up to about 5 MB, and any missing directories.",
	}, within(writeFile))
	addTool(server, &mcp.Tool{
		Name:        "list_files",
		Title:       "List files",
		Annotations: readOnly,
		Description: "List a directory in a sandbox, with the sizes of its files.",
	}, within(listFiles))
}

type readInput struct {
	Path     string `json:"path" jsonschema:"absolute, or relative to the home"`
	Offset   int64  `json:"offset,omitempty" jsonschema:"the first byte to read"`
	Limit    int    `json:"limit,omitempty" jsonschema:"how many bytes: 32768 by default, and at most 131072"`
	Encoding string `json:"encoding,omitempty" jsonschema:"text or base64; by default whichever suits the file"`
	inSandbox
}

func readFile(ctx context.Context, _ *caller, sandbox *skerry.Sandbox, in readInput, a *answer) error {
	limit := cmp.Or(in.Limit, defaultReadBytes)
	if in.Encoding != "" && in.Encoding != encodingText && in.Encoding != encodingBase64 {
		return errEncoding
	}
	if limit < utf8.UTFMax || limit > maxReadBytes {
		return fmt.Errorf("limit must be from %d to %d", utf8.UTFMax, maxReadBytes)
	}
	file, err := sandbox.OpenAt(ctx, in.Path, in.Offset)
	if err != nil {
		return err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxImageBytes+1))
	if err != nil {
		return err
	}
	if len(data) == 0 {
		a.textf("[The file has no bytes from offset %d on.]", in.Offset)
		return nil
	}
	if in.Encoding == "" && in.Offset == 0 {
		if image := a.image(data); image != nil {
			a.Content = append(a.Content, image)
			return nil
		}
	}

	shown := a.filePart(data, limit, in.Encoding)
	if shown < len(data) {
		rest := "the rest"
		if file.Size > 0 {
			rest = fmt.Sprint(file.Size-int64(shown), " bytes")
		}
		a.textf("[... %s left out; go on with offset %d ...]", rest, in.Offset+int64(shown))
	}
	return nil
}

// filePart adds up to limit bytes of data, and returns how many. With no encoding, it takes whichever suits them.
func (a *answer) filePart(data []byte, limit int, encoding string) int {
	part := data[:min(limit, len(data))]
	text := part
	if len(part) < len(data) {
		text = clip.WholeRunes(part)
	}
	looksLikeText := utf8.Valid(text) && !bytes.Contains(text, []byte{0})
	if encoding == encodingText || (encoding == "" && looksLikeText) {
		a.text(strings.ToValidUTF8(string(text), "\uFFFD"))
		return len(text)
	}
	a.text(base64.StdEncoding.EncodeToString(part))
	if encoding == "" {
		a.text("[The file is binary, and the above is base64.]")
	}
	return len(part)
}

type writeInput struct {
	Path     string `json:"path" jsonschema:"absolute, or relative to the home"`
	Content  string `json:"content"`
	Encoding string `json:"encoding,omitempty" jsonschema:"text (the default), or base64 for a binary file"`
	inSandbox
}

func writeFile(ctx context.Context, _ *caller, sandbox *skerry.Sandbox, in writeInput, a *answer) (err error) {
	data := []byte(in.Content)
	if in.Encoding == encodingBase64 {
		if data, err = base64.StdEncoding.DecodeString(in.Content); err != nil {
			return fmt.Errorf("content is not base64, and nothing was written: %w", err)
		}
	} else if in.Encoding != "" && in.Encoding != encodingText {
		return errEncoding
	}
	if err := sandbox.WriteFile(ctx, in.Path, data); err != nil {
		return err
	}
	a.textf("Wrote %d bytes.", len(data))
	return nil
}

type listInput struct {
	Path  string `json:"path,omitempty" jsonschema:"by default the home"`
	Depth int    `json:"depth,omitempty" jsonschema:"how many levels: 1 by default"`
	inSandbox
}

func listFiles(ctx context.Context, _ *caller, sandbox *skerry.Sandbox, in listInput, a *answer) error {
	entries, err := sandbox.ListDir(ctx, cmp.Or(in.Path, "~"), in.Depth)
	if err != nil {
		return err
	}
	listing := clip.New(maxListedBytes)
	for _, entry := range entries {
		switch {
		case entry.LinkTarget != "":
			fmt.Fprintf(listing, "%s -> %s\n", entry.Path, entry.LinkTarget)
		case entry.IsDir:
			fmt.Fprintf(listing, "%s/\n", entry.Path)
		default:
			fmt.Fprintf(listing, "%s (%d bytes)\n", entry.Path, entry.Size)
		}
	}
	a.text(cmp.Or(listing.String(), "The directory is empty."))
	return nil
}
