package skerry

import (
	"errors"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/api"
)

// RewoundTo reports whether a call has failed because its sandbox has gone back in time, and
// to the state of when. The call has not run, and the next one will.
func RewoundTo(err error) (time.Time, bool) {
	var text string
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		text = refusal.RewoundTo
	} else if coded, ok := errors.AsType[*connect.Error](err); ok {
		text = coded.Meta().Get(api.HeaderRewoundTo)
	}
	at, err := time.Parse(time.RFC3339, text)
	return at, err == nil
}
