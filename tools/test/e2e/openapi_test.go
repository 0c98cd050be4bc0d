//go:build e2e

package e2e

import (
	"bytes"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers/legacy"

	"skerry.dev/skerry/proto/openapi"
)

// checkedByOpenAPI returns the world with these variables set to a proxy, which fails the
// test on a JSON reply, or a request that succeeds, that does not fit the served document.
func (w world) checkedByOpenAPI(variables ...string) world {
	doc, err := openapi3.NewLoader().LoadFromData([]byte(w.http("GET", openapi.Path, "", "X-API-Key: ").body))
	w.check(err)
	router, err := legacy.NewRouter(doc)
	w.check(err)
	gateway, err := url.Parse(w.url())
	w.check(err)
	isJSON := func(h http.Header) bool { return strings.HasPrefix(h.Get("Content-Type"), "application/json") }

	check := func(r *http.Request, resp *http.Response) error {
		route, params, err := router.FindRoute(r)
		if err != nil {
			return err
		}
		options := &openapi3filter.Options{
			AuthenticationFunc:  openapi3filter.NoopAuthenticationFunc,
			ExcludeRequestBody:  !isJSON(r.Header),
			ExcludeResponseBody: !isJSON(resp.Header),
		}
		request := &openapi3filter.RequestValidationInput{Request: r, Route: route, PathParams: params, Options: options}
		reply := &openapi3filter.ResponseValidationInput{
			RequestValidationInput: request,
			Status:                 resp.StatusCode,
			Header:                 resp.Header,
			Body:                   resp.Body,
			Options:                options,
		}
		err = openapi3filter.ValidateResponse(w.Context(), reply)
		resp.Body = reply.Body
		if err == nil && resp.StatusCode < 400 {
			err = openapi3filter.ValidateRequest(w.Context(), request)
		}
		return err
	}
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(out).EnableFullDuplex()
		seen := r.Clone(r.Context())
		seen.Body = http.NoBody
		if isJSON(r.Header) {
			body, _ := io.ReadAll(r.Body) // the gateway refuses what is cut short
			r.Body, seen.Body = io.NopCloser(bytes.NewReader(body)), io.NopCloser(bytes.NewReader(body))
		}
		proxy := httputil.NewSingleHostReverseProxy(gateway)
		proxy.ErrorLog = log.New(io.Discard, "", 0) // of streams that clients leave
		proxy.ModifyResponse = func(resp *http.Response) error {
			if err := check(seen, resp); err != nil && r.Context().Err() == nil {
				w.Errorf("%s %s, answered with %d, does not fit the document: %.1000v", r.Method, r.URL, resp.StatusCode, err)
			}
			return nil
		}
		proxy.ServeHTTP(out, r)
	}))
	w.Cleanup(server.Close)

	checked := *w.deployment
	checked.env = maps.Clone(w.env)
	for _, name := range variables {
		checked.env[name] = server.URL
	}
	return world{w.T, &checked}
}

// testOwnRoutes calls routes that no official client does.
func testOwnRoutes(w world) {
	b := w.create(options{})
	own := "/sandboxes/" + b.SandboxID
	admin := "X-API-Key: " + w.env["SKERRY_ADMIN_KEY"]
	succeeds := func(route, body string, headers ...string) {
		method, path, _ := strings.Cut(route, " ")
		if got := w.http(method, path, body, headers...); got.status >= 300 {
			w.Errorf("%s: %d %s", route, got.status, got.body)
		}
	}
	for _, path := range []string{
		"/healthz", "/regions", "/sandboxes", "/.well-known/jwks.json", own + "/diff", own + "/egress", own + "/events",
	} {
		succeeds("GET "+path, "")
	}
	for _, path := range []string{"keys", "tenants", "usage", "audit?limit=20", "status", "templates", "templates/base"} {
		succeeds("GET /admin/"+path, "", admin)
	}
	succeeds("POST /admin/keys", `{"tenant": "documented"}`, admin)
	succeeds("PUT /admin/tenants/documented", `{"maxSandboxes": 1}`, admin)
	succeeds("POST /secrets", `{"name": "documented", "value": "a"}`)
	w.lacks(w.http("GET", "/secrets/documented?includePlaceholder=false", "").body, "${e2b")
	succeeds("DELETE /secrets/documented", "")
	succeeds("GET /events"+own, "")
	succeeds("GET /events/sandboxes?limit=100", "")
	succeeds("GET /events/webhooks", "")

	end := func() int64 {
		info, err := w.client.Get(w.Context(), b.SandboxID)
		w.check(err)
		return info.EndAt.Unix()
	}
	before := end()
	succeeds("POST "+own+"/refreshes", `{"duration": 1}`)
	w.equal(end(), before)
	succeeds("POST "+own+"/refreshes", `{"duration": 100000}`)
	w.equal(end() > before, true)
}
