package api

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
)

// Error is the body of every failure. Its message is meant for the user.
type Error struct {
	Code      int    `json:"code"` // the HTTP status, which SDKs read from here
	Message   string `json:"message"`
	SandboxID string `json:"sandboxId,omitempty"`
	// RewoundTo is set by a client, from HeaderRewoundTo.
	RewoundTo string `json:"-"`
}

// Errorf returns an Error with the given HTTP status.
func Errorf(status int, format string, args ...any) *Error {
	return &Error{Code: status, Message: fmt.Sprintf(format, args...)}
}

// SandboxGone answers a call into a sandbox that does not run. SDKs expect 502
// here, since 404 means a missing file. reason may be empty.
func SandboxGone(id, reason string) *Error {
	e := &Error{Code: http.StatusBadGateway, Message: "The sandbox was not found", SandboxID: id}
	if reason != "" {
		e.Message += ": " + reason
	}
	return e
}

func (e *Error) Error() string { return e.Message }

// A RefusalNoter is a ResponseWriter that wants to know of an Error that is written to
// it, or to a writer that wraps it. A status alone could be a guest's.
type RefusalNoter interface{ NoteRefusal(*Error) }

func (e *Error) tell(w http.ResponseWriter) {
	switch w := w.(type) {
	case RefusalNoter:
		w.NoteRefusal(e)
	case interface{ Unwrap() http.ResponseWriter }:
		e.tell(w.Unwrap())
	}
}

// Write sends e as a whole response.
func (e *Error) Write(w http.ResponseWriter) {
	e.tell(w)
	body, _ := json.Marshal(e) // numbers and strings cannot fail
	// With a length, the client has all of it even while its request goes on.
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.Header().Set("Content-Type", "application/json")
	switch {
	case IsStillPulling(e):
		w.Header().Set("Retry-After", strconv.Itoa(int(PullRetryAfter.Seconds())))
	case e.Code == http.StatusTooManyRequests || e.Code == http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "1")
	}
	w.WriteHeader(e.Code)
	_, _ = w.Write(body) // fails only if the client has left
}
