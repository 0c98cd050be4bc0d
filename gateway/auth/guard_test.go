package auth

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
)

const (
	operatorKey = "skerry_admin_secret"
	adminKey    = "e2b_admin"
	userKey     = "e2b_user"
)

// A fixture has a route behind each guard, which answers with its caller.
type fixture struct {
	echo      *echo.Echo
	tokens    Tokens
	directory *directorypb.Directory
	audited   []api.AuditEvent
}

func (f *fixture) Write(event api.AuditEvent) error {
	f.audited = append(f.audited, event)
	return nil
}

func newFixture() *fixture {
	f := &fixture{echo: echo.New(), tokens: Tokens{Keys: keyring{[]byte("key")}}}
	f.directory = &directorypb.Directory{
		Version: 1,
		Tenants: map[string]*directorypb.Tenant{"acme": {Id: "acme"}},
		Keys: map[string]*directorypb.Key{
			api.HashKey(adminKey): {Id: "a", Tenant: "acme", Admin: true},
			api.HashKey(userKey):  {Id: "u", Tenant: "acme"},
		},
	}
	logger := slog.New(slog.DiscardHandler)
	guard := NewGuard(Config{
		Directory:  func() *directorypb.Directory { return f.directory },
		IsAdminKey: func(key string) bool { return key == operatorKey },
		Tokens:     f.tokens,
		Audit:      f,
		ClientIP:   func(*http.Request) string { return "192.0.2.1" },
		Logger:     logger,
	})
	whoami := func(c echo.Context) error { return c.String(http.StatusOK, TenantOf(c)+"/"+CallerOf(c).Scope) }
	f.echo.HTTPErrorHandler = httpx.ErrorHandler(logger)
	f.echo.Any("/key/:id", whoami, guard.RequireKey)
	f.echo.Any("/sandboxes/:id", whoami, guard.RequireKey)
	f.echo.Any("/admin", whoami, guard.RequireAdmin)
	f.echo.Any("/owner", whoami, guard.RequireAdmin, AsOwner)
	f.echo.Any("/operator", whoami, guard.RequireOperator)
	f.echo.Any("/volume/:id", whoami, guard.RequireVolumeToken)
	return f
}

// call returns the caller, or else the status. The secret is sent both as a key and as a token.
func (f *fixture) call(ctx context.Context, method, path, secret string) string {
	r := httptest.NewRequestWithContext(ctx, method, path, nil)
	r.Header.Set(api.HeaderAPIKey, secret)
	r.Header.Set("Authorization", "Bearer "+secret)
	w := httptest.NewRecorder()
	f.echo.ServeHTTP(w, r)
	if w.Code == http.StatusOK {
		return w.Body.String()
	}
	return strconv.Itoa(w.Code)
}

func TestWhoGetsIn(t *testing.T) {
	f := newFixture()
	for _, c := range []struct{ path, secret, want string }{
		{"/key/x", "", "401"},
		{"/key/x", "e2b_wrong", "401"},
		{"/key/x", operatorKey, "401"},
		{"/key/x", userKey, "acme/user"},
		{"/key/x", adminKey, "acme/admin"},
		{"/admin", "", "401"},
		{"/admin", userKey, "403"},
		{"/admin", adminKey, "acme/admin"},
		{"/admin", operatorKey, "/operator"},
		{"/operator", userKey, "403"},
		{"/operator", adminKey, "403"},
		{"/operator", operatorKey, "/operator"},
		{"/owner", operatorKey, "400"},
		{"/owner?tenant=other", operatorKey, "other/operator"},
		{"/owner?tenant=other", adminKey, "403"},
		{"/owner", adminKey, "acme/admin"},
		{"/volume/v1", f.tokens.Volume("v1", "u"), "acme/user"},
		{"/volume/v2", f.tokens.Volume("v1", "u"), "401"},
		{"/volume/v1", f.tokens.Volume("v1", "revoked"), "401"},
		{"/volume/v1", userKey, "401"},
	} {
		if got := f.call(t.Context(), http.MethodGet, c.path, c.secret); got != c.want {
			t.Errorf("%s with %q: got %s, want %s", c.path, c.secret, got, c.want)
		}
	}
}

func TestAKeyIsNotCalledWrongBeforeTheDirectoryHasCome(t *testing.T) {
	f := newFixture()
	f.directory = &directorypb.Directory{}
	for path, key := range map[string]string{"/key/x": userKey, "/operator": operatorKey} {
		if got := f.call(t.Context(), http.MethodGet, path, key); got != "503" {
			t.Errorf("%s: got %s", path, got)
		}
	}
}

func TestATenantsKeysShareItsRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture()
		f.directory.Tenants["acme"].RequestsPerSecond = 2
		var got []string
		call := func(ctx context.Context, key string) { got = append(got, f.call(ctx, http.MethodGet, "/key/x", key)) }
		call(t.Context(), userKey)
		call(t.Context(), adminKey)
		call(t.Context(), userKey)
		call(Derived(t.Context()), userKey)
		time.Sleep(time.Second)
		call(t.Context(), userKey)
		if want := []string{"acme/user", "acme/admin", "429", "acme/user", "acme/user"}; !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestWhatIsAudited(t *testing.T) {
	f := newFixture()
	f.call(t.Context(), http.MethodGet, "/key/read", userKey)
	f.call(t.Context(), http.MethodGet, "/sandboxes/tokens", userKey)
	f.call(t.Context(), http.MethodPost, "/key/change", userKey)
	f.call(t.Context(), http.MethodGet, "/key/refusal", "")
	f.call(t.Context(), http.MethodDelete, "/key/"+userKey, adminKey)
	var got []string
	for _, e := range f.audited {
		got = append(got, fmt.Sprintf("%s %q by %q: %d", e.Action, e.Target, e.KeyID, e.Status))
	}
	want := []string{
		`GET /sandboxes/:id "tokens" by "u": 200`,
		`POST /key/:id "change" by "u": 200`,
		`GET /key/:id "refusal" by "": 401`,
		`DELETE /key/:id "" by "a": 200`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestStrangersCannotFillTheAuditLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture()
		for range 1000 {
			f.call(t.Context(), http.MethodPost, "/key/x", "e2b_wrong")
		}
		f.call(t.Context(), http.MethodPost, "/key/x", userKey)
		if n := len(f.audited); n != 10*refusalsPerSecond+1 || f.audited[n-1].KeyID != "u" {
			t.Errorf("got %d events, ending in %+v", n, f.audited[n-1])
		}
	})
}
