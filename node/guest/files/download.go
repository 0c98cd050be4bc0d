package files

import (
	"compress/gzip"
	"fmt"
	"io"
	"mime"
	"net/http"
	"os"
	"strings"
	"syscall"
	"time"
)

// maxUntrustedSize is the largest size that the files of /proc and /sys claim
// regardless of what they hold.
const maxUntrustedSize = 4096

// Download serves GET /files.
func (s *Service) Download(w http.ResponseWriter, r *http.Request) {
	if err := s.send(w, r); err != nil {
		writeError(w, err)
	}
}

// send returns an error only before it has begun to answer.
func (s *Service) send(w http.ResponseWriter, r *http.Request) error {
	user, err := s.userOf(r)
	if err != nil {
		return err
	}
	name := r.URL.Query().Get("path")
	if name == "" {
		return errNoPath
	}
	path := user.Resolve(name)
	// Without O_NONBLOCK, opening a FIFO would wait for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return notRegular(path, info)
	}

	h := w.Header()
	h.Set("Content-Type", "application/octet-stream")
	h.Set("Content-Disposition", mime.FormatMediaType("inline", map[string]string{"filename": info.Name()}))
	h.Set("Vary", "Accept-Encoding")
	whole := r.Header.Get("Range") == ""
	switch {
	// HTTP libraries list gzip among others by habit, and compressing would
	// only slow them down. A client that means it asks for gzip alone.
	case whole && strings.EqualFold(r.Header.Get("Accept-Encoding"), "gzip"):
		h.Set("Content-Encoding", "gzip")
		compressor, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
		copyOrAbort(compressor, file)
		compressor.Close()
	case whole && info.Size() <= maxUntrustedSize:
		copyOrAbort(w, file)
	default:
		h.Set("Etag", fmt.Sprintf(`"%x-%x-%x"`, info.Sys().(*syscall.Stat_t).Ino, info.ModTime().UnixNano(), info.Size()))
		http.ServeContent(w, r, "", time.Time{}, file)
	}
	return nil
}

// copyOrAbort cuts the connection rather than let a part pass for the whole.
func copyOrAbort(w io.Writer, file *os.File) {
	// Hiding w's ReadFrom lets a small file go out in one piece, with its length.
	if _, err := io.Copy(struct{ io.Writer }{w}, file); err != nil {
		panic(http.ErrAbortHandler)
	}
}
