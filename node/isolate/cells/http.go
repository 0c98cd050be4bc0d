package cells

import (
	"net/http"
	"path"
	"strings"
	"time"

	"skerry.dev/skerry/node/cellapi"
	"skerry.dev/skerry/node/cellapi/tools"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/isolatepb"
)

// home is the working directory of the default contexts.
const home = "/home/user"

// Routes adds /execute, /tools and /contexts to a mux that all isolates share. find returns the
// isolate that a request is for. The caller checks tokens.
func Routes(mux *http.ServeMux, find func(*http.Request) *Service) {
	route := func(pattern string, serve handler) {
		mux.Handle(pattern, cellapi.Handler(func(w http.ResponseWriter, r *http.Request) error {
			return find(r).serveBooked(serve, w, r)
		}))
	}
	route("POST /execute", (*Service).execute)
	route("POST "+api.ToolCellPath, (*Service).execute)
	route("POST "+api.ToolResultPath, (*Service).answerTool)
	route("POST /contexts", (*Service).createContext)
	route("GET /contexts", (*Service).listContexts)
	route("DELETE /contexts/{id}", (*Service).deleteContext)
	route("POST /contexts/{id}/restart", (*Service).restartContext)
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
	c, err := s.readCell(body, session)
	if err != nil {
		return err
	}
	place, err := session.queue.Admit(w)
	if err != nil {
		return err
	}
	ctx, out := cellapi.NewStream(r.Context(), w)
	defer out.End()
	if session.queue.Wait(ctx, place) != nil {
		out.Cut()
		return nil
	}
	defer session.queue.Leave()
	if !session.run(ctx, c, out) {
		out.Cut()
	}
	return nil
}

// readCell checks what the body says of its cell.
func (s *Service) readCell(body *cellapi.Execute, session *session) (*cell, error) {
	linger, err := body.LingerSeconds(s.cfg.Env)
	if err != nil {
		return nil, err
	}
	cpu, err := body.Seconds(cpuLimit, s.cfg.Env)
	if err != nil {
		return nil, err
	}
	c := newCell(time.Duration(cpu*float64(time.Second)), &isolatepb.Cell{
		Code: *body.Code, Language: session.language.name, Cwd: session.cwd,
		SandboxEnv: s.cfg.Env, Env: body.EnvVars, LingerNanos: int64(linger * float64(time.Second)),
	})
	if len(body.Tools) == 0 {
		return c, nil
	}
	if c.toolSet, err = tools.NewSet(body.CellTools, session.language.keywords); err != nil {
		return nil, err
	}
	for _, t := range c.toolSet.Tools() {
		c.event.Tools = append(c.event.Tools,
			&isolatepb.Tool{Name: t.Name, Description: t.Description, Parameters: t.Parameters, Required: t.Required})
	}
	return c, nil
}

func (s *Service) answerTool(w http.ResponseWriter, r *http.Request) error {
	return s.toolCalls.ServeResult(w, r)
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
	cwd, err := s.resolveCwd(body.Cwd)
	if err != nil {
		return err
	}
	session, err := s.addSession(lang, cwd)
	if err != nil {
		return err
	}
	cellapi.WriteJSON(w, http.StatusOK, session.describe())
	return nil
}

// resolveCwd returns the absolute path of an existing directory.
func (s *Service) resolveCwd(cwd string) (string, error) {
	if cwd == "~" || strings.HasPrefix(cwd, "~/") {
		cwd = home + cwd[1:]
	} else if !path.IsAbs(cwd) {
		cwd = home + "/" + cwd
	}
	cwd = path.Clean(cwd)
	found := s.cfg.Files.Serve(&isolatepb.FileRequest{Op: isolatepb.FileRequest_OP_STAT, Path: cwd}).GetEntries()
	if len(found) == 0 || !found[0].IsDir {
		return "", cellapi.Refuse(http.StatusBadRequest, "cwd %.300q is not a directory; create it first", cwd)
	}
	return cwd, nil
}

func (s *Service) listContexts(w http.ResponseWriter, _ *http.Request) error {
	list := []cellapi.Context{} // the SDKs take no null
	for _, session := range s.allSessions() {
		list = append(list, session.describe())
	}
	cellapi.WriteJSON(w, http.StatusOK, list)
	return nil
}

func (s *Service) deleteContext(_ http.ResponseWriter, r *http.Request) error {
	session, err := s.findSession(r.PathValue("id"))
	if err != nil {
		return err
	}
	return s.removeSession(session)
}

func (s *Service) restartContext(_ http.ResponseWriter, r *http.Request) error {
	session, err := s.findSession(r.PathValue("id"))
	if err != nil {
		return err
	}
	return session.restart()
}
