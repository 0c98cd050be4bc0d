package docker

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"
)

const (
	// maxCauseBytes bounds how much of the log is quoted.
	maxCauseBytes = 2000
	// retryDelay lets a client finish: it makes a few requests before it shows an error.
	retryDelay = 2 * time.Second
)

func openLog() (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(logFile), 0o755); err != nil {
		return nil, err
	}
	return os.OpenFile(logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
}

// note adds a line of ours to dockerd's log.
func note(problem error) {
	if log, err := openLog(); err == nil {
		fmt.Fprintln(log, "skerry:", problem)
		log.Close()
	}
}

// lastLine returns the end of a log, where dockerd says why it has ended.
func lastLine(path string) string {
	log, err := os.Open(path)
	if err != nil {
		return err.Error()
	}
	defer log.Close()
	_, _ = log.Seek(-maxCauseBytes, io.SeekEnd) // it fails for a shorter one
	text, _ := io.ReadAll(io.LimitReader(log, maxCauseBytes))
	text = bytes.TrimSpace(text)
	return string(text[bytes.LastIndexByte(text, '\n')+1:])
}

// explain answers on dockerd's socket with the cause of its failure, which Docker's clients would
// otherwise only guess at. It returns soon after a client has asked, since the user may have
// mended the cause by then. Nothing runs while nobody asks.
func explain(socket string, cause error, onListening func()) error {
	if conn, err := net.Dial("unix", socket); err == nil {
		conn.Close()
		return errors.New("another dockerd is running, so ours is not started again")
	}
	_ = os.Remove(socket) // there may be none
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	// It tells no more than the log does.
	if err := os.Chmod(socket, 0o666); err != nil {
		return errors.Join(err, listener.Close())
	}
	onListening()

	message := fmt.Sprintf("%v (see %s; it is started again in a moment)", cause, logFile)
	server := &http.Server{ReadHeaderTimeout: retryDelay}
	closeSoon := sync.OnceFunc(func() { time.AfterFunc(retryDelay, func() { server.Close() }) })
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		closeSoon()
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusServiceUnavailable)
		_ = json.NewEncoder(w).Encode(map[string]string{"message": message}) // the client may have gone
	})
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
