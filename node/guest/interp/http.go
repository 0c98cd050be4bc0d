package interp

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"skerry.dev/skerry/node/cellapi"
	"skerry.dev/skerry/proto/api"
)

// ServeHTTP serves /execute, /tools and /contexts. The caller checks tokens.
func (s *Service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mux.ServeHTTP(w, r)
}

func (s *Service) routes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("POST /execute", cellapi.Handler(s.execute))
	mux.Handle("POST "+api.ToolCellPath, cellapi.Handler(s.execute))
	mux.Handle("POST "+api.ToolResultPath, cellapi.Handler(s.toolCalls.ServeResult))
	mux.Handle("POST /contexts", cellapi.Handler(s.createContext))
	mux.Handle("GET /contexts", cellapi.Handler(s.listContexts))
	mux.Handle("DELETE /contexts/{id}", cellapi.Handler(s.deleteContext))
	mux.Handle("POST /contexts/{id}/restart", cellapi.Handler(s.restartContext))
	return mux
}

// sessionFor returns the context that a cell is to run in.
func (s *Service) sessionFor(body *cellapi.Execute) (*session, error) {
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
	body, err := cellapi.ReadExecute(w, r)
	if err != nil {
		return err
	}
	session, err := s.sessionFor(body)
	if err != nil {
		return err
	}
	if check := session.language.checkEnv; check != nil {
		if err := check(body.EnvVars); err != nil {
			return cellapi.Refuse(http.StatusBadRequest, "env_vars: %v", err)
		}
	}
	c := &cell{Code: *body.Code, Env: body.EnvVars}
	if c.Linger, err = body.LingerSeconds(s.sandboxEnv()); err != nil {
		return err
	}
	if len(body.Tools) > 0 {
		c.tools = &cellTools{pending: &s.toolCalls}
		if c.tools.set, err = checkTools(body.CellTools, session.language); err != nil {
			return err
		}
	}
	turn, err := session.queue.Admit(w)
	if err != nil {
		return err
	}
	ctx, out := cellapi.NewStream(r.Context(), w)
	defer out.End()
	if session.queue.Wait(ctx, turn) != nil {
		return nil // the client has left
	}
	defer session.queue.Leave()
	if c.tools != nil {
		c.tools.client = out
	}
	if failure := session.run(ctx, request{Cell: c}, out); failure != nil {
		out.Line(failure.line())
	}
	return nil
}

func describeContext(session *session) cellapi.Context {
	return cellapi.Context{ID: session.id, Language: session.language.name, Cwd: session.cwd}
}

func (s *Service) createContext(w http.ResponseWriter, r *http.Request) error {
	var body cellapi.Context
	if err := cellapi.ReadJSON(w, r, &body); err != nil {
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
			return cellapi.Refuse(http.StatusBadRequest, "user %s may not enter cwd %q", user.Name, cwd)
		}
		return err
	}
	cellapi.WriteJSON(w, http.StatusOK, describeContext(session))
	return nil
}

func (s *Service) listContexts(w http.ResponseWriter, _ *http.Request) error {
	list := []cellapi.Context{} // the SDKs take no null
	for _, session := range s.allSessions() {
		list = append(list, describeContext(session))
	}
	cellapi.WriteJSON(w, http.StatusOK, list)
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
		return "", cellapi.Refuse(http.StatusBadRequest, "cwd %.300q is not a directory; create it first", cwd)
	}
	return filepath.Clean(cwd), nil
}
