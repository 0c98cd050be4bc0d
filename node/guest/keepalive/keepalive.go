// Package keepalive times the pings that keep a silent stream open through
// proxies.
package keepalive

import (
	"fmt"
	"net/http"
	"strconv"
	"time"

	"connectrpc.com/connect"
)

const (
	header          = "Keepalive-Ping-Interval"
	defaultInterval = 50 * time.Second
)

// Interval returns how much silence a request allows before a ping.
func Interval(h http.Header) (time.Duration, error) {
	value := h.Get(header)
	if value == "" {
		return defaultInterval, nil
	}
	seconds, err := strconv.ParseUint(value, 10, 16)
	if err != nil || seconds == 0 {
		return 0, connect.NewError(connect.CodeInvalidArgument,
			fmt.Errorf("%s is %q; it must be from 1 to 65535 seconds", header, value))
	}
	return time.Duration(seconds) * time.Second, nil
}
