package skerry

import (
	"context"
	"net/http"
	"net/url"

	"skerry.dev/skerry/proto/api"
)

// A CodeContext is one interpreter, with variables of its own.
type CodeContext struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	Dir      string `json:"cwd"`
}

// CreateContext starts an interpreter. The defaults, for "", are Python and the user's home.
func (s *Sandbox) CreateContext(ctx context.Context, language, dir string) (CodeContext, error) {
	return callInterpreter[CodeContext](ctx, s, http.MethodPost, "/contexts",
		map[string]string{"language": language, "cwd": dir})
}

// Contexts lists the sandbox's interpreters.
func (s *Sandbox) Contexts(ctx context.Context) ([]CodeContext, error) {
	return callInterpreter[[]CodeContext](ctx, s, http.MethodGet, "/contexts", nil)
}

// RestartContext drops a context's variables, and ends all that it started.
func (s *Sandbox) RestartContext(ctx context.Context, id string) error {
	_, err := callInterpreter[struct{}](ctx, s, http.MethodPost, "/contexts/"+url.PathEscape(id)+"/restart", nil)
	return err
}

// DeleteContext ends a context, and all that it started.
func (s *Sandbox) DeleteContext(ctx context.Context, id string) error {
	_, err := callInterpreter[struct{}](ctx, s, http.MethodDelete, "/contexts/"+url.PathEscape(id), nil)
	return err
}

func callInterpreter[Reply any](ctx context.Context, s *Sandbox, method, path string, body any) (Reply, error) {
	reply, _, err := exchange[Reply](ctx, s.client, method, path, s.guest().header(api.InterpreterPort), body)
	return reply, err
}
