package router

import (
	"errors"
	"net/http"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/region/regionclient"
)

// An unlocatedError says why no region answers for a sandbox now.
type unlocatedError string

func (e unlocatedError) Error() string { return string(e) }

const errClosed = unlocatedError("the gateway is stopping")

// IsUnlocated reports whether a search has ended with no region that answers for the sandbox,
// which may well exist.
func IsUnlocated(err error) bool { return errors.As(err, new(unlocatedError)) }

// IsDown reports whether a region gave no answer. The call may have taken effect.
func IsDown(err error) bool { return errors.As(err, new(regionclient.DownError)) }

// A noRoomError has the status of a quota, but is no fault of the client's.
type noRoomError struct{ answer *api.Error }

func (e noRoomError) Error() string { return e.answer.Message }
func (e noRoomError) Unwrap() error { return e.answer }

func noRoom(format string, args ...any) error {
	return noRoomError{api.Errorf(http.StatusTooManyRequests, format, args...)}
}

// IsNoRoom reports whether a create has failed because the gateway or the regions are busy.
func IsNoRoom(err error) bool { return errors.As(err, new(noRoomError)) }

// RefusalStatus returns the HTTP status for a reason whose message is meant for the user, or else 0.
func RefusalStatus(reason failure.Reason) int {
	switch reason {
	case failure.Unavailable:
		return http.StatusServiceUnavailable
	case failure.Busy, failure.Quota:
		return http.StatusTooManyRequests
	case failure.Conflict:
		return http.StatusConflict
	case failure.Unsupported:
		return http.StatusNotImplemented
	case failure.NoStep:
		return http.StatusNotFound
	default:
		return 0
	}
}

// Unavailable tells the user of a call that no region has answered. The region may be nil if
// the error IsUnlocated.
func Unavailable(region *Region, err error) *api.Error {
	if IsUnlocated(err) {
		return api.Errorf(http.StatusServiceUnavailable, "%v; try again", err)
	}
	return api.Errorf(http.StatusServiceUnavailable,
		"its region, %s, is unavailable: %s; try again", region.Name(), failure.Message(err))
}

// Blame returns "REGION: MESSAGE", for a list of what several regions have said.
func Blame(region *Region, err error) string { return region.Name() + ": " + failure.Message(err) }
