package portable

import (
	"bufio"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"skerry.dev/skerry/node/cellapi"
)

// Format is the version of a portable snapshot. sdk/js reads and writes it too, and docs/browser.md describes it.
const Format = 1

const (
	magic = "skerry-isolate "
	// maxLineBytes has room for a path in which each byte is escaped.
	maxLineBytes = 128 << 10
	// maxLinesBytes is for the lines of all records together.
	maxLinesBytes = 32 << 20
)

// The types of a record. The engine's comes first.
const (
	typeEngine    = "engine"
	typeContext   = "context"
	typeDirectory = "directory"
	typeFile      = "file"
)

// A record is a line of JSON, which Size bytes follow.
type record struct {
	Type string `json:"type"`
	Name string `json:"name,omitempty"` // the engine's

	ID       string `json:"id,omitempty"`
	Language string `json:"language,omitempty"`
	Cwd      string `json:"cwd,omitempty"`
	Count    int32  `json:"count,omitempty"`

	Path       string `json:"path,omitempty"`
	ModifiedMs int64  `json:"modifiedMs,omitempty"`

	Size int64 `json:"size,omitempty"`
}

// A writer adds records to a snapshot, which is whole once it has been closed.
type writer struct{ *gzip.Writer }

func newWriter(to io.Writer, engine string) (writer, error) {
	if _, err := fmt.Fprintf(to, "%s%d\n", magic, Format); err != nil {
		return writer{}, err
	}
	compressor, _ := gzip.NewWriterLevel(to, gzip.BestSpeed) // the level is valid
	w := writer{compressor}
	return w, w.add(record{Type: typeEngine, Name: engine}, nil)
}

// add reads content only for a record that has a size.
func (w writer) add(r record, content io.Reader) error {
	if err := json.NewEncoder(w).Encode(r); err != nil || r.Size == 0 {
		return err
	}
	_, err := io.CopyN(w, content, r.Size)
	return err
}

func damaged(format string, args ...any) error {
	return cellapi.Refuse(http.StatusBadRequest, "the snapshot is damaged: "+format, args...)
}

// A reader takes the records from a snapshot, and trusts none of it. It holds one line at most.
type reader struct {
	records *bufio.Reader
	// content is what is left of the last record's bytes.
	content content
	// These are left for the rest.
	contentRoom, lineRoom int64
	// failure is the first error of a content's Read, which its caller may have put in other words.
	failure error
}

// newReader refuses records whose bytes are over maxBytes together.
func newReader(snapshot io.Reader, maxBytes int64) (*reader, error) {
	buffered := bufio.NewReader(snapshot)
	line, _ := buffered.ReadSlice('\n') // without its end, it is refused below
	text, isOurs := strings.CutPrefix(string(line), magic)
	format, err := strconv.Atoi(strings.TrimSuffix(text, "\n"))
	if !isOurs || err != nil {
		return nil, cellapi.Refuse(http.StatusBadRequest, "the body is not an isolate's portable snapshot")
	}
	if format != Format {
		return nil, cellapi.Refuse(http.StatusBadRequest,
			"the snapshot has format %d, and this release reads %d; upgrade the deployment", format, Format)
	}
	inflated, err := gzip.NewReader(buffered)
	if err != nil {
		return nil, explain(err)
	}
	r := &reader{records: bufio.NewReaderSize(inflated, maxLineBytes), contentRoom: maxBytes, lineRoom: maxLinesBytes}
	r.content.reader = r
	return r, nil
}

// explain words an error from below the records.
func explain(err error) error {
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return errTooLarge
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return damaged("it is cut short")
	}
	return damaged("%v", err)
}

var errTooLarge = cellapi.Refuse(http.StatusRequestEntityTooLarge,
	"the snapshot is larger than this isolate's memory and disk; create one with a larger memoryMB, or remove files")

// next returns io.EOF only at the end of a snapshot whose checksum is right.
func (r *reader) next() (record, io.Reader, error) {
	if r.content.left > 0 {
		return record{}, nil, damaged("a record has bytes that its type does not take")
	}
	line, err := r.records.ReadSlice('\n')
	r.lineRoom -= int64(len(line))
	var next record
	switch {
	case errors.Is(err, io.EOF) && len(line) == 0:
		return record{}, nil, io.EOF
	case errors.Is(err, bufio.ErrBufferFull):
		return record{}, nil, damaged("a record's line is over %d KiB", maxLineBytes>>10)
	case err != nil:
		return record{}, nil, explain(err)
	case json.Unmarshal(line, &next) != nil || next.Size < 0:
		return record{}, nil, damaged("a record is malformed")
	case next.Size > r.contentRoom || r.lineRoom < 0:
		return record{}, nil, errTooLarge
	}
	r.contentRoom -= next.Size
	r.content.left = next.Size
	return next, &r.content, nil
}

// content reads one record's bytes, and gives io.EOF only after all of them.
type content struct {
	reader *reader
	left   int64
}

func (c *content) Read(p []byte) (int, error) {
	if c.left == 0 {
		return 0, io.EOF
	}
	n, err := c.reader.records.Read(p[:min(int64(len(p)), c.left)])
	c.left -= int64(n)
	if err == nil || c.left == 0 { // the next read fails again
		return n, nil
	}
	c.reader.failure = explain(err)
	return n, c.reader.failure
}
