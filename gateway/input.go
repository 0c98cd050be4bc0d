package gateway

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
)

// Limits on what clients send. docs/api.md lists them.
const (
	maxBodyBytes      = 256 << 10
	bodyTimeout       = 10 * time.Second
	maxMetadataKeys   = 128
	maxMetadataBytes  = 16 << 10
	maxEnvKeys        = 1024
	maxEnvBytes       = 100 << 10
	maxIdempotencyKey = 255
	maxTimeoutSeconds = math.MaxInt32
)

func badRequest(format string, args ...any) *api.Error {
	return api.Errorf(http.StatusBadRequest, format, args...)
}

// readJSON fills v from the request's body, and refuses options that v lacks. An empty
// body leaves v as it is.
func readJSON(c echo.Context, v any) error {
	tooLarge := func() error {
		return api.Errorf(http.StatusRequestEntityTooLarge, "the request body is too large: the limit is %d bytes", maxBodyBytes)
	}
	r, w := c.Request(), c.Response().Writer
	conn := http.NewResponseController(w)
	_ = conn.SetReadDeadline(time.Now().Add(bodyTimeout))
	if r.ContentLength > maxBodyBytes {
		discardBody(r)
		return tooLarge()
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, maxBodyBytes+1))
	if err != nil {
		return badRequest("reading the request body: %v", err)
	}
	if len(body) > maxBodyBytes {
		discardBody(r)
		return tooLarge()
	}
	_ = conn.SetReadDeadline(time.Time{}) // or it would cancel a slow create
	if len(bytes.TrimSpace(body)) == 0 {
		return nil
	}

	var wrongType *json.UnmarshalTypeError
	switch err := json.Unmarshal(body, v); {
	case !utf8.Valid(body):
		return badRequest("the request body is not valid UTF-8")
	case errors.As(err, &wrongType) && wrongType.Field == "":
		return badRequest("the request body must be a JSON object")
	case errors.As(err, &wrongType):
		return badRequest("field %.80q of the JSON body cannot hold a %.80s", wrongType.Field, wrongType.Value)
	case err != nil:
		return badRequest("the request body is not valid JSON: %v", err)
	}
	var members any
	if err := json.Unmarshal(body, &members); err != nil {
		return badRequest("the request body is not valid JSON: %v", err) // a number too large, where v has no field
	}
	for _, name := range slices.Sorted(slices.Values(unknownFields(members, reflect.TypeOf(v), ""))) {
		if err := refuseOption(r, "field", name); err != nil {
			return err
		}
	}
	return nil
}

// discardBody reads a little more of a refused body. Many clients send all of
// it before they read, and would otherwise see a reset in place of the refusal.
func discardBody(r *http.Request) {
	const patience = 16 << 20
	if r.ContentLength <= patience && r.Header.Get("Expect") == "" {
		_, _ = io.CopyN(io.Discard, r.Body, patience)
	}
}

// isOff reads an option that is on if it is left out.
func isOff(option *bool) bool { return option != nil && !*option }

// timeoutMs checks a timeout in seconds, which is fallback if it is absent.
func timeoutMs(seconds *int64, fallback, least int64) (int64, error) {
	if seconds == nil {
		seconds = &fallback
	}
	if *seconds < least || *seconds > maxTimeoutSeconds {
		return 0, badRequest("timeout must be given in seconds, from %d to %d", least, maxTimeoutSeconds)
	}
	return *seconds * 1000, nil
}

// checkNewSandbox checks all of a create's body but its timeout and regions.
func checkNewSandbox(body *api.NewSandbox, shape *directorypb.MachineSpec) error {
	if body.CPUCount != 0 && body.CPUCount != shape.Cpus || body.MemoryMB != 0 && body.MemoryMB != shape.MemoryMb {
		return badRequest("size belongs to the template, and %s has %d CPUs and %d MB; use a template of the size that you need",
			body.TemplateID, shape.Cpus, shape.MemoryMb)
	}
	if err := checkSize("metadata", body.Metadata, maxMetadataKeys, maxMetadataBytes); err != nil {
		return err
	}
	if err := checkSize("envVars", body.EnvVars, maxEnvKeys, maxEnvBytes); err != nil {
		return err
	}
	for name, value := range body.EnvVars {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.Contains(value, "\x00") {
			return badRequest("envVars entry %.80q: a name cannot be empty or hold '=', and neither name nor value can hold a NUL", name)
		}
	}
	return checkSupported(body)
}

func checkSize(field string, entries map[string]string, maxKeys, maxBytes int) error {
	size := 0
	for key, value := range entries {
		size += len(key) + len(value)
	}
	if len(entries) > maxKeys || size > maxBytes {
		return badRequest("%s is too large: the limit is %d entries and %d bytes", field, maxKeys, maxBytes)
	}
	return nil
}

// checkSupported refuses options that a user would wrongly rely on.
func checkSupported(body *api.NewSandbox) error {
	if _, err := api.IsRewindQuiet(body.Metadata); err != nil {
		return badRequest("%v", err)
	}
	options := []string{api.MetadataRegions, api.MetadataDurable, api.MetadataRewind}
	for key := range body.Metadata {
		if strings.HasPrefix(key, "skerry.") && !slices.Contains(options, key) {
			// A misspelt skerry.regions must not put data in the wrong country.
			return badRequest("metadata key %.80q is not an option; keys that start with \"skerry.\" are reserved", key)
		}
	}
	return nil
}
