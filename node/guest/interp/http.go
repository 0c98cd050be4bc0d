package interp

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"skerry.dev/skerry/proto/api"
)

const maxRequestBytes = 16 << 20

// refusal is an error with the HTTP status that reports it.
type refusal struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (r *refusal) Error() string { return r.Message }

func refuse(status int, format string, args ...any) error {
	return &refusal{Code: status, Message: fmt.Sprintf(format, args...)}
}

// handler returns an error only if it has not begun its response.
type handler func(http.ResponseWriter, *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := h(w, r)
	if err == nil {
		return
	}
	reply := &refusal{Code: http.StatusInternalServerError, Message: err.Error()}
	errors.As(err, &reply)
	writeJSON(w, reply.Code, reply)
}

// ServeHTTP serves /execute, /tools and /contexts. The caller checks tokens.
func (s *Service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mux.ServeHTTP(w, r)
}

func (s *Service) routes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("POST /execute", handler(s.execute))
	mux.Handle("POST "+api.ToolCellPath, handler(s.execute))
	mux.Handle("POST "+api.ToolResultPath, handler(s.answerTool))
	mux.Handle("POST /contexts", handler(s.createContext))
	mux.Handle("GET /contexts", handler(s.listContexts))
	mux.Handle("DELETE /contexts/{id}", handler(s.deleteContext))
	mux.Handle("POST /contexts/{id}/restart", handler(s.restartContext))
	return mux
}

type executeBody struct {
	Code      *string           `json:"code"`
	ContextID string            `json:"context_id"`
	Language  string            `json:"language"`
	EnvVars   map[string]string `json:"env_vars"`
	api.CellTools
}

func (b *executeBody) check() error {
	if b.Code == nil {
		return refuse(http.StatusBadRequest, "code is required")
	}
	if b.ContextID != "" && b.Language != "" {
		return refuse(http.StatusBadRequest, "give context_id or language, not both")
	}
	for name, value := range b.EnvVars {
		if err := checkVariable(name, value); err != nil {
			return refuse(http.StatusBadRequest, "env_vars: %v", err)
		}
	}
	return nil
}

// sessionFor returns the context that a cell is to run in.
func (s *Service) sessionFor(body *executeBody) (*session, error) {
	if body.ContextID != "" {
		return s.findSession(body.ContextID)
	}
	lang, err := s.findLanguage(body.Language)
	if err != nil {
		return nil, err
	}
	return s.defaultSession(lang), nil
}

func (s *Service) execute(w http.ResponseWriter, r *http.Request) error {
	var body executeBody
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	if err := body.check(); err != nil {
		return err
	}
	session, err := s.sessionFor(&body)
	if err != nil {
		return err
	}
	if check := session.language.checkEnv; check != nil {
		if err := check(body.EnvVars); err != nil {
			return refuse(http.StatusBadRequest, "env_vars: %v", err)
		}
	}
	c := &cell{Code: *body.Code, Env: body.EnvVars}
	if c.Linger, err = lingerSeconds(body.EnvVars, s.sandboxEnv()); err != nil {
		return err
	}
	if len(body.Tools) > 0 {
		c.tools = &cellTools{pending: &s.toolCalls}
		if c.tools.set, err = checkTools(body.CellTools, session.language); err != nil {
			return err
		}
	}
	// The place is taken before the response begins, so cells run in the order
	// in which their clients saw them accepted.
	turn, err := session.queue.join()
	if err != nil {
		w.Header().Set("Retry-After", "1")
		return refuse(http.StatusTooManyRequests, "%v", err)
	}
	ctx, out := newStream(r.Context(), w)
	defer out.end()
	if session.queue.wait(ctx, turn) != nil {
		return nil // the client has left
	}
	defer session.queue.leave()
	if c.tools != nil {
		c.tools.client = out
	}
	if failure := session.run(ctx, request{Cell: c}, out); failure != nil {
		out.line(failure.line())
	}
	return nil
}

type contextBody struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	Cwd      string `json:"cwd"`
}

func describeContext(session *session) contextBody {
	return contextBody{ID: session.id, Language: session.language.name, Cwd: session.cwd}
}

func (s *Service) createContext(w http.ResponseWriter, r *http.Request) error {
	var body contextBody
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	lang, err := s.findLanguage(body.Language)
	if err != nil {
		return err
	}
	cwd, err := resolveCwd(body.Cwd, s.config.User.Home)
	if err != nil {
		return err
	}
	// On E2B every context is root's, so its clients name directories such as /root.
	user := s.config.User
	if !user.mayEnter(cwd) {
		user = root
	}
	session, err := s.addSession(lang, cwd, user)
	if err != nil {
		return err
	}
	if err := session.restart(r.Context()); err != nil {
		s.removeSession(session)
		if errors.Is(err, syscall.EACCES) {
			return refuse(http.StatusBadRequest, "user %s may not enter cwd %q", user.Name, cwd)
		}
		return err
	}
	writeJSON(w, http.StatusOK, describeContext(session))
	return nil
}

func (s *Service) listContexts(w http.ResponseWriter, _ *http.Request) error {
	list := []contextBody{} // the SDKs take no null
	for _, session := range s.allSessions() {
		list = append(list, describeContext(session))
	}
	writeJSON(w, http.StatusOK, list)
	return nil
}

func (s *Service) deleteContext(_ http.ResponseWriter, r *http.Request) error {
	session, err := s.findSession(r.PathValue("id"))
	if err != nil {
		return err
	}
	s.removeSession(session)
	return nil
}

func (s *Service) restartContext(_ http.ResponseWriter, r *http.Request) error {
	session, err := s.findSession(r.PathValue("id"))
	if err != nil {
		return err
	}
	return session.restart(r.Context())
}

// resolveCwd returns the absolute path of an existing directory.
func resolveCwd(cwd, home string) (string, error) {
	if cwd == "~" || strings.HasPrefix(cwd, "~/") {
		cwd = home + cwd[1:]
	} else if !filepath.IsAbs(cwd) {
		cwd = filepath.Join(home, cwd)
	}
	if info, err := os.Stat(cwd); err != nil || !info.IsDir() {
		return "", refuse(http.StatusBadRequest, "cwd %.300q is not a directory; create it first", cwd)
	}
	return filepath.Clean(cwd), nil
}

// readJSON decodes the request's body, taking an empty one for {}. It reads to
// the end, since only then does net/http watch for the client leaving.
func readJSON(w http.ResponseWriter, r *http.Request, into any) error {
	data, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return refuse(http.StatusRequestEntityTooLarge,
			"the request is over %d MiB; upload large data as a file", maxRequestBytes>>20)
	}
	if err == nil && len(data) > 0 {
		err = json.Unmarshal(data, into)
	}
	if err != nil {
		return refuse(http.StatusBadRequest, "invalid JSON body: %v", err)
	}
	return nil
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has left
}
