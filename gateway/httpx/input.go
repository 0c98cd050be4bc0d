package httpx

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
)

// Limits on what clients send. docs/api.md lists them.
const (
	maxBodyBytes = 256 << 10
	bodyTimeout  = 10 * time.Second
	// MaxPathBytes is for a path in a sandbox.
	MaxPathBytes = 4096
)

// PlainName matches the name of a secret, a template or a tag.
var PlainName = regexp.MustCompile(`^[a-z0-9_][a-z0-9._-]{0,127}$`)

// ReadJSON fills v from the request's body, and refuses options that v lacks. An empty
// body leaves v as it is.
func ReadJSON(c echo.Context, v any) error {
	body, err := readBody(c, maxBodyBytes)
	if err != nil || len(bytes.TrimSpace(body)) == 0 {
		return err
	}
	if err := decodeJSON(body, v); err != nil {
		return err
	}
	var members any
	if err := json.Unmarshal(body, &members); err != nil {
		return BadRequest("the request body is not valid JSON: %v", err) // a number too large, where v has no field
	}
	unknown := unknownFields(members, reflect.TypeOf(v), "")
	slices.Sort(unknown)
	for _, name := range unknown {
		if err := refuseOption(c.Request(), "field", name); err != nil {
			return err
		}
	}
	return nil
}

// ReadForeignJSON is ReadJSON for another product's API, which passes over fields that it does not know.
func ReadForeignJSON(c echo.Context, v any, maxBytes int64) error {
	body, err := readBody(c, maxBytes)
	if err != nil || len(bytes.TrimSpace(body)) == 0 {
		return err
	}
	return decodeJSON(body, v)
}

func decodeJSON(body []byte, v any) error {
	if !utf8.Valid(body) {
		return BadRequest("the request body is not valid UTF-8")
	}
	if err := json.Unmarshal(body, v); err != nil {
		return explainJSON(err)
	}
	return nil
}

func readBody(c echo.Context, maxBytes int64) ([]byte, error) {
	r := c.Request()
	conn := http.NewResponseController(c.Response().Writer)
	extraTime := time.Duration(maxBytes/maxBodyBytes-1) * time.Second // for a route that takes more
	_ = conn.SetReadDeadline(time.Now().Add(bodyTimeout + extraTime))
	if r.ContentLength > maxBytes {
		return nil, refuseLargeBody(r, maxBytes)
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, maxBytes+1))
	if err != nil {
		return nil, BadRequest("reading the request body: %v", err)
	}
	if int64(len(body)) > maxBytes {
		return nil, refuseLargeBody(r, maxBytes)
	}
	_ = conn.SetReadDeadline(time.Time{}) // or it would cancel a slow create
	return body, nil
}

// refuseLargeBody first reads a little more of it. Many clients send all of a body before
// they read, and would otherwise see a reset in place of the refusal.
func refuseLargeBody(r *http.Request, maxBytes int64) error {
	const maxDiscarded = 16 << 20
	if r.ContentLength <= maxDiscarded && r.Header.Get("Expect") == "" {
		_, _ = io.CopyN(io.Discard, r.Body, maxDiscarded)
	}
	return api.Errorf(http.StatusRequestEntityTooLarge, "the request body is too large: the limit is %d bytes",
		maxBytes)
}

func explainJSON(err error) error {
	wrongType, ok := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case !ok:
		return BadRequest("the request body is not valid JSON: %v", err)
	case wrongType.Field == "":
		return BadRequest("the request body must be a JSON object")
	default:
		return BadRequest("field %.80q of the JSON body cannot hold a %.80s", wrongType.Field, wrongType.Value)
	}
}

// IsOff reads an option that is on if it is left out.
func IsOff(option *bool) bool { return option != nil && !*option }

// CheckSize refuses a field's map if it has too many entries or bytes.
func CheckSize(field string, entries map[string]string, maxKeys, maxBytes int) error {
	size := 0
	for key, value := range entries {
		size += len(key) + len(value)
	}
	if len(entries) > maxKeys || size > maxBytes {
		return BadRequest("%s is too large: the limit is %d entries and %d bytes", field, maxKeys, maxBytes)
	}
	return nil
}

// PathID returns the ID or name in the request's path, unescaped.
func PathID(c echo.Context) string {
	if id, err := url.PathUnescape(c.Param("id")); err == nil {
		return id
	}
	return c.Param("id")
}

// QueryInt reads a whole number from 0 to most, which is fallback if it is absent.
func QueryInt(c echo.Context, name, unit string, fallback, most int64) (int64, error) {
	text := c.QueryParam(name)
	if text == "" {
		return fallback, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 || n > most {
		return 0, BadRequest("%s must be a whole number of %s, from 0 to %d", name, unit, most)
	}
	return n, nil
}

// QueryBool reads a parameter that is true or false, and fallback if it is absent.
func QueryBool(c echo.Context, name string, fallback bool) (bool, error) {
	text := c.QueryParam(name)
	if text == "" {
		return fallback, nil
	}
	value, err := strconv.ParseBool(text)
	if err != nil {
		return false, BadRequest("%s must be true or false", name)
	}
	return value, nil
}

// QueryList returns the items of a parameter that may be repeated, and may have commas.
func QueryList(c echo.Context, name string) []string {
	return strings.FieldsFunc(strings.Join(c.QueryParams()[name], ","), func(r rune) bool { return r == ',' })
}

// SkippedStates reads the values of the parameter state, and says which sandboxes they leave out.
func SkippedStates(params []string) (running, paused bool, err error) {
	text := strings.Join(params, ",")
	if text == "" {
		return false, false, nil
	}
	states := strings.Split(text, ",")
	for _, state := range states {
		if state != api.StateRunning && state != api.StatePaused {
			return false, false, BadRequest("state must be %s or %s, not %.80q", api.StateRunning, api.StatePaused, state)
		}
	}
	return !slices.Contains(states, api.StateRunning), !slices.Contains(states, api.StatePaused), nil
}
