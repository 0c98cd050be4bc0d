package api

import (
	"errors"
	"net/http"
	"strings"
	"time"
)

// A create waits PullWait for its image, and is then told to come back after PullRetryAfter. Together
// they are the minute that E2B's SDKs allow by default, so those show the answer, and not a timeout.
const (
	PullWait       = 50 * time.Second
	PullRetryAfter = 10 * time.Second
)

const stillPulling = "the image is still being pulled"

// StillPulling answers a create that has waited PullWait for its image.
func StillPulling(reference, template string) *Error {
	return Errorf(http.StatusServiceUnavailable, "%s, and that goes on; create again. It is %s, "+
		"and `skerry template logs %s` shows its progress", stillPulling, reference, template)
}

// IsStillPulling reports whether an error is that of StillPulling.
func IsStillPulling(err error) bool {
	var refusal *Error
	return errors.As(err, &refusal) && strings.HasPrefix(refusal.Message, stillPulling)
}
