package fileapi

import (
	"compress/gzip"
	"io"
	"mime"
	"net/http"
	"path/filepath"
	"strings"
	"time"
)

// maxUntrustedSize is the largest size that the files of /proc and /sys claim
// regardless of what they hold.
const maxUntrustedSize = 4096

// download serves GET /files.
func (s *service) download(w http.ResponseWriter, r *http.Request) {
	if err := s.send(w, r); err != nil {
		writeError(w, err)
	}
}

// send returns an error only before it has begun to answer.
func (s *service) send(w http.ResponseWriter, r *http.Request) error {
	view, err := s.viewOf(r)
	if err != nil {
		return err
	}
	name := r.URL.Query().Get("path")
	if name == "" {
		return errNoPath
	}
	path := view.Resolve(name)
	file, err := view.Open(path)
	if err != nil {
		return err
	}
	defer file.Content.Close()

	h := w.Header()
	h.Set("Content-Type", "application/octet-stream")
	h.Set("Content-Disposition", mime.FormatMediaType("inline", map[string]string{"filename": filepath.Base(path)}))
	h.Set("Vary", "Accept-Encoding")
	whole := r.Header.Get("Range") == ""
	switch {
	// HTTP libraries list gzip among others by habit, and compressing would
	// only slow them down. A client that means it asks for gzip alone.
	case whole && strings.EqualFold(r.Header.Get("Accept-Encoding"), "gzip"):
		h.Set("Content-Encoding", "gzip")
		compressor, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
		copyOrAbort(compressor, file.Content)
		compressor.Close()
	case whole && file.Size <= maxUntrustedSize:
		copyOrAbort(w, file.Content)
	default:
		h.Set("Etag", `"`+file.Version+`"`)
		http.ServeContent(w, r, "", time.Time{}, file.Content)
	}
	return nil
}

// copyOrAbort cuts the connection rather than let a part pass for the whole.
func copyOrAbort(w io.Writer, file io.Reader) {
	// Hiding w's ReadFrom lets a small file go out in one piece, with its length.
	if _, err := io.Copy(struct{ io.Writer }{w}, file); err != nil {
		panic(http.ErrAbortHandler)
	}
}
