// Package cellapi has the parts of E2B's code interpreter API that do not depend on what runs a cell:
// its requests, its refusals, the stream that answers a cell, and the queue in front of a context.
// The guest's daemon and a node's isolates both serve that API with it.
package cellapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
)

// MaxRequestBytes bounds a request's body.
const MaxRequestBytes = 16 << 20

// A Refusal is an error with the HTTP status that reports it.
type Refusal struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (r *Refusal) Error() string { return r.Message }

// Refuse returns a *Refusal.
func Refuse(status int, format string, args ...any) error {
	return &Refusal{Code: status, Message: fmt.Sprintf(format, args...)}
}

// A Handler returns an error only if it has not begun its response.
type Handler func(http.ResponseWriter, *http.Request) error

func (h Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := h(w, r)
	if err == nil {
		return
	}
	reply := &Refusal{Code: http.StatusInternalServerError, Message: err.Error()}
	errors.As(err, &reply)
	WriteJSON(w, reply.Code, reply)
}

// ReadJSON decodes the request's body, taking an empty one for {}. It reads to
// the end, since only then does net/http watch for the client leaving.
func ReadJSON(w http.ResponseWriter, r *http.Request, into any) error {
	data, err := io.ReadAll(http.MaxBytesReader(w, r.Body, MaxRequestBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return Refuse(http.StatusRequestEntityTooLarge,
			"the request is over %d MiB; upload large data as a file", MaxRequestBytes>>20)
	}
	if err == nil && len(data) > 0 {
		err = json.Unmarshal(data, into)
	}
	if err != nil {
		return Refuse(http.StatusBadRequest, "invalid JSON body: %v", err)
	}
	return nil
}

// WriteJSON sends a whole response.
func WriteJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has left
}
