package gateway

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/openapi"
)

func TestOpenAPIAgreesWithTheRoutes(t *testing.T) {
	served := httptest.NewRecorder()
	new(controlPlane).echo().ServeHTTP(served, httptest.NewRequest(http.MethodGet, openapi.Path, nil))
	doc, err := openapi3.NewLoader().LoadFromData(served.Body.Bytes())
	if err == nil {
		err = doc.Validate(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}

	var described []string
	inSandbox := map[string]bool{}
	for path, item := range doc.Paths.Map() {
		path = regexp.MustCompile(`\{(\w+)\}`).ReplaceAllString(path, ":$1")
		for method, op := range item.Operations() {
			if op.Summary == "" {
				t.Errorf("%s %s has no summary", method, path)
			}
			if api.ServicePort(path) != "" {
				inSandbox[path] = true
				continue
			}
			described = append(described, method+" "+path)
			if !slices.Contains(Routes(), method+" "+path) {
				t.Errorf("%s %s is described in proto/openapi, and not served", method, path)
			}
		}
	}
	for _, route := range Routes() {
		if !slices.Contains(described, route) {
			t.Errorf("%s is served, and not described in proto/openapi", route)
		}
	}
	for _, path := range api.ServiceRoutes() {
		if !inSandbox[path] {
			t.Errorf("%s passes into sandboxes, and is not described in proto/openapi", path)
		}
	}
}
