package gateway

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
var e2bRoute = regexp.MustCompile(`^(/v[0-9]+|/unstable)?/(sandboxes|snapshots|templates|default-templates|volumes|volumecontent|secrets|teams|events|api-keys|access-tokens)(/|$)`)

// notIdempotent are the routes on which E2B takes an Idempotency-Key, and we do not.
var notIdempotent = []string{"POST /sandboxes/:id/fork", "POST /sandboxes/:id/snapshots", "POST /secrets"}

// routeContract serves the OpenAPI document, and refuses requests that go beyond it.
func routeContract(e *echo.Echo) {
	e.GET(openapi.Path, func(c echo.Context) error { return c.JSONBlob(http.StatusOK, openapi.Document()) })
	e.Use(func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			r := c.Request()
			if err := checkOptions(c); err != nil {
				return err
			}
			err := next(c)
			if (errors.Is(err, echo.ErrNotFound) || errors.Is(err, echo.ErrMethodNotAllowed)) && e2bRoute.MatchString(r.URL.Path) {
				return unsupported(fmt.Sprintf("the route %.20s %.100q", r.Method, r.URL.Path))
			}
			return err
		}
	})
}

// checkOptions checks those that are outside the body.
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
	if strings.HasPrefix(r.URL.Path, "/admin/") || r.URL.Path == "/mcp" { // ours, so it is a slip
		return badRequest("this route has no %s %.80q", kind, name)
	}
	return unsupported(fmt.Sprintf("the %s %.80q here; check its spelling, or name it in the header %s to go on without it", kind, name, api.HeaderIgnore))
}

// checkMCP takes the outcome of looking for a create's template. The mcp option asks nothing
// of a server: E2B's SDKs start the program mcp-gateway themselves, and fail if it is missing.
func checkMCP(r *http.Request, body *api.NewSandbox, lookup error) error {
	refusal, _ := errors.AsType[*api.Error](lookup)
	switch {
	case refusal != nil && refusal.Code == http.StatusNotFound && body.TemplateID == "mcp-gateway":
		return unsupported("the mcp option out of the box: it has no template mcp-gateway, unless you build one")
	case lookup == nil && body.MCP != nil && r.Header.Get("Publisher") != "e2b":
		return unsupported("the mcp option, which only E2B's SDKs act on")
	}
	return lookup
}

// unknownFields returns the paths of those in a JSON value that t lacks, and that ask for something.
func unknownFields(value any, t reflect.Type, path string) (unknown []string) {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()) {
		return nil
	}
	if items, ok := value.([]any); ok && t.Kind() == reflect.Slice {
		for _, item := range items {
			unknown = append(unknown, unknownFields(item, t.Elem(), path)...)
		}
	}
	members, _ := value.(map[string]any)
	if t.Kind() == reflect.Map {
		for _, member := range members {
			unknown = append(unknown, unknownFields(member, t.Elem(), path)...)
		}
	} else if t.Kind() == reflect.Struct {
		fields := api.FieldsOf(t)
		for name, member := range members {
			if i := slices.IndexFunc(fields, func(f api.Field) bool { return strings.EqualFold(f.Name, name) }); i >= 0 {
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
		return !slices.ContainsFunc(slices.Collect(maps.Values(value)), func(member any) bool { return !asksNothing(member, false) })
	default:
		return value == false || value == ""
	}
}
