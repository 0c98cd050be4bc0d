package fileapi

import (
	"compress/gzip"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	"connectrpc.com/connect"
)

const (
	maxUploadFiles = 10_000
	// maxUploadStall is how long an upload may send nothing.
	maxUploadStall = 10 * time.Minute
	// drainTime is how long the rest of a failed upload is read. Many clients
	// look for an answer only once they have sent everything.
	drainTime = 30 * time.Second
)

// written is an element of the answer to an upload.
type written struct {
	Name     string            `json:"name"`
	Type     string            `json:"type"`
	Path     string            `json:"path"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

// upload serves POST /files. Each file is replaced whole or not at all.
func (s *service) upload(w http.ResponseWriter, r *http.Request) {
	conn := http.NewResponseController(w)
	files, err := s.receive(r, stallGuard{r.Body, conn})
	if err != nil {
		if !strings.EqualFold(r.Header.Get("Expect"), "100-continue") {
			drain(r.Body, conn)
		}
		writeError(w, err)
		return
	}
	writeJSON(w, http.StatusOK, files)
}

// drain stops by itself just before its deadline, which in an isolate would cut the answer too.
func drain(body io.Reader, conn *http.ResponseController) {
	deadline := time.Now().Add(drainTime)
	_ = conn.SetReadDeadline(deadline.Add(time.Second))
	for time.Now().Before(deadline) {
		if _, err := io.CopyN(io.Discard, body, 64<<10); err != nil {
			return
		}
	}
}

// A stallGuard fails a body that has gone silent.
type stallGuard struct {
	body io.Reader
	conn *http.ResponseController
}

func (g stallGuard) Read(p []byte) (int, error) {
	_ = g.conn.SetReadDeadline(time.Now().Add(maxUploadStall))
	return g.body.Read(p)
}

func (s *service) receive(r *http.Request, body io.Reader) ([]written, error) {
	view, err := s.viewOf(r)
	if err != nil {
		return nil, err
	}
	metadata, err := parseMetadata(r.Header)
	if err != nil {
		return nil, err
	}
	switch encoding := strings.ToLower(r.Header.Get("Content-Encoding")); encoding {
	case "", "identity":
	case "gzip":
		if body, err = gzip.NewReader(body); err != nil {
			return nil, badBody(err)
		}
	default:
		return nil, Invalid("Content-Encoding %q is not supported; use gzip or none", encoding)
	}

	u := upload{view: view, metadata: metadata, files: []written{}}
	path := r.URL.Query().Get("path")
	switch kind, params, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind {
	case "application/octet-stream":
		err = u.store(path, body)
	case "multipart/form-data":
		err = u.storeParts(path, multipart.NewReader(body, params["boundary"]))
	default:
		err = Invalid("Content-Type %q is not supported; use multipart/form-data or application/octet-stream", kind)
	}
	return u.files, err
}

// An upload is the files of one request.
type upload struct {
	view     View
	metadata map[string]string
	files    []written
}

// storeParts stores the parts named "file", at path or else under their names.
func (u *upload) storeParts(path string, parts *multipart.Reader) error {
	for {
		part, err := parts.NextRawPart()
		switch {
		case err == io.EOF && len(u.files) == 0:
			return Invalid(`the form has no part named "file"`)
		case err == io.EOF: // a wrapped EOF means that the body was cut
			return nil
		case err != nil:
			return badBody(err)
		case part.FormName() != "file":
			continue
		case path != "" && len(u.files) > 0:
			return Invalid("the path parameter fits only one file; drop it, and give each part its path as its filename")
		case len(u.files) == maxUploadFiles:
			return Invalid("a request has at most %d files", maxUploadFiles)
		}
		name := path
		if name == "" { // part.FileName would drop the directories
			_, params, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
			name = params["filename"]
		}
		if err := u.store(name, part); err != nil {
			return err
		}
	}
}

var errNoPath = connect.NewError(connect.CodeInvalidArgument,
	errors.New("the request names no file; set the path parameter"))

func (u *upload) store(name string, content io.Reader) error {
	if name == "" {
		return errNoPath
	}
	path := u.view.Resolve(name)
	if err := u.view.Replace(path, content, u.metadata); err != nil {
		return err
	}
	u.files = append(u.files, written{Name: filepath.Base(path), Type: "file", Path: path, Metadata: u.metadata})
	return nil
}

// CopyInBulk is io.CopyBuffer with few, full writes: a multipart body yields only
// 4 KiB a read. An error from src is the client's fault.
func CopyInBulk(dst io.Writer, src io.Reader, buf []byte) error {
	for filled := 0; ; {
		n, readErr := src.Read(buf[filled:])
		done := readErr == io.EOF
		if readErr != nil && !done {
			return badBody(readErr)
		}
		filled += n
		if filled == len(buf) || done && filled > 0 {
			if _, err := dst.Write(buf[:filled]); err != nil {
				return err
			}
			filled = 0
		}
		if done {
			return nil
		}
	}
}

func badBody(err error) error { return Invalid("the upload is incomplete or malformed: %w", err) }
