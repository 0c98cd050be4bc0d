package httpx

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/openapi"
)

// No option is ignored in silence. Clients newer than this release send the defaults of
// options that it lacks, so one that asks for nothing is let through.

// e2bRoute matches the paths under which E2B has routes. To its SDKs, a 404 there says
// that a sandbox or a template is gone.
var e2bRoute = regexp.MustCompile(`^(/v[0-9]+|/unstable)?/(sandboxes|snapshots|templates|default-templates|` +
	`volumes|volumecontent|secrets|teams|events|api-keys|access-tokens)(/|$)`)

// notIdempotent are the routes on which E2B takes an Idempotency-Key, and we do not.
var notIdempotent = []string{
	"POST /sandboxes/:id/fork", "POST /sandboxes/:id/snapshots", "POST /secrets", "POST /events/webhooks",
}

// EnforceContract is middleware that refuses requests which go beyond the OpenAPI document.
func EnforceContract(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		r := c.Request()
		if err := checkOptions(c); err != nil {
			return err
		}
		err := next(c)
		isUnknown := errors.Is(err, echo.ErrNotFound) || errors.Is(err, echo.ErrMethodNotAllowed)
		if isUnknown && e2bRoute.MatchString(r.URL.Path) {
			return Unsupported(fmt.Sprintf("the route %.20s %.100q", r.Method, r.URL.Path))
		}
		return err
	}
}

// checkOptions checks the options that are outside the body.
func checkOptions(c echo.Context) error {
	r := c.Request()
	route := r.Method + " " + c.Path()
	if r.Header.Get(api.HeaderIdempotencyKey) != "" && slices.Contains(notIdempotent, route) {
		if err := refuseOption(r, "header", api.HeaderIdempotencyKey); err != nil {
			return err
		}
	}
	op := openapi.Find(route)
	for _, name := range slices.Sorted(maps.Keys(c.QueryParams())) {
		if op != nil && !op.Takes(name) && strings.Join(c.QueryParams()[name], "") != "" {
			if err := refuseOption(r, "query parameter", name); err != nil {
				return err
			}
		}
	}
	return nil
}

// refuseOption returns nil if the request says that it can do without the option.
func refuseOption(r *http.Request, kind, name string) error {
	for ignored := range strings.SplitSeq(r.Header.Get(api.HeaderIgnore), ",") {
		ignored = strings.TrimSpace(ignored)
		if ignored == name || ignored == "*" {
			return nil
		}
	}
	// E2B does not have these routes, so the option is a mistake and not a newer client's.
	if strings.HasPrefix(r.URL.Path, "/admin/") || r.URL.Path == "/mcp" {
		return BadRequest("this route has no %s %.80q", kind, name)
	}
	const format = "the %s %.80q here; check its spelling, or name it in the header %s to go on without it"
	return Unsupported(fmt.Sprintf(format, kind, name, api.HeaderIgnore))
}

// unknownFields returns the paths of the fields of a JSON value that t lacks, and that ask for something.
func unknownFields(value any, t reflect.Type, path string) (unknown []string) {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()) {
		return nil
	}
	items, _ := value.([]any)
	members, _ := value.(map[string]any)
	switch t.Kind() {
	case reflect.Slice:
		for _, item := range items {
			unknown = append(unknown, unknownFields(item, t.Elem(), path)...)
		}
	case reflect.Map:
		for _, member := range members {
			unknown = append(unknown, unknownFields(member, t.Elem(), path)...)
		}
	case reflect.Struct:
		fields := api.FieldsOf(t)
		for name, member := range members {
			i := slices.IndexFunc(fields, func(f api.Field) bool { return strings.EqualFold(f.Name, name) })
			if i >= 0 {
				unknown = append(unknown, unknownFields(member, fields[i].Type, path+name+".")...)
			} else if !asksNothing(member, mayRestrict(t, name)) {
				unknown = append(unknown, path+name)
			}
		}
	}
	return unknown
}

// mayRestrict reports whether false or an empty list may take something from a sandbox, as
// in a misspelt allow_internet_access. Elsewhere they turn off what we do not have anyway.
func mayRestrict(of reflect.Type, name string) bool {
	name = strings.ToLower(name)
	return of == reflect.TypeFor[api.Network]() || of == reflect.TypeFor[api.NetworkUpdate]() ||
		strings.Contains(name, "allow") || strings.Contains(name, "internet")
}

func asksNothing(value any, mayRestrict bool) bool {
	if value == nil || mayRestrict {
		return value == nil
	}
	switch value := value.(type) {
	case []any:
		return len(value) == 0
	case map[string]any:
		for _, member := range value {
			if !asksNothing(member, false) {
				return false
			}
		}
		return true
	default:
		return value == false || value == ""
	}
}
