// Package httpx has what the gateway's handlers share of HTTP: reading JSON and parameters,
// refusing unknown options, paging, and writing errors.
package httpx

import (
	"errors"
	"log/slog"
	"net/http"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/region/telemetry"
)

// PausedReason is why a sandbox that is paused cannot do what was asked.
const PausedReason = "it is paused; connect to it first, which resumes it"

// ErrNoDirectory answers a request that comes before the gateway's first copy of the directory.
var ErrNoDirectory = api.Errorf(http.StatusServiceUnavailable,
	"this gateway has not reached the federation yet; check that its schedulers are running")

// BadRequest refuses a request with status 400.
func BadRequest(format string, args ...any) *api.Error {
	return api.Errorf(http.StatusBadRequest, format, args...)
}

// Unsupported refuses something that E2B has, and Skerry lacks.
func Unsupported(what string) *api.Error {
	return api.Errorf(http.StatusNotImplemented, "this release of Skerry does not support %s", what)
}

// HasStatus reports whether err is an *api.Error with that status.
func HasStatus(err error, status int) bool {
	refusal, ok := errors.AsType[*api.Error](err)
	return ok && refusal.Code == status
}

// ErrorHandler shows an *api.Error to the user, and logs any other error.
func ErrorHandler(logger *slog.Logger) echo.HTTPErrorHandler {
	return func(err error, c echo.Context) {
		if c.Response().Committed {
			return
		}
		if visible, ok := errors.AsType[*api.Error](err); ok {
			visible.Write(c.Response())
			return
		}
		r := c.Request()
		if routing, ok := errors.AsType[*echo.HTTPError](err); ok {
			api.Errorf(routing.Code, "there is no route %s %.100q", r.Method, r.URL.Path).Write(c.Response())
			return
		}
		if r.Context().Err() != nil {
			panic(http.ErrAbortHandler) // the client has left
		}
		id := telemetry.RequestID(r.Context())
		logger.Error("request failed", "request_id", id, "method", r.Method, "route", c.Path(), "error", err)
		const format = "internal error; the gateway's log has the cause, under request %s"
		api.Errorf(http.StatusInternalServerError, format, id).Write(c.Response())
	}
}
