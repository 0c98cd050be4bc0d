package piston

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/guestpb"
)

const (
	// spareLife is what a sandbox gets beyond its stages' limits. Its timeout ends it if this gateway dies.
	spareLife = 10 * time.Second
	// killTimeout bounds the wait for a region that is in trouble.
	killTimeout = 10 * time.Second
	// maxResultBytes has room for both stages' output, twice over and in base64.
	maxResultBytes = 12 * maxOutputBytes
)

// A sandbox is one job's. It is made and killed through the gateway's own routes, with the client's key, so
// it is placed, counted and audited like any other.
type sandbox struct {
	id     string
	client *http.Request
	self   http.RoundTripper
	guests Guests
	end    time.Time
}

// timeFor returns the longest that a batch can run.
func timeFor(batch guestpb.Batch) (sum time.Duration) {
	for _, stage := range batch.Stages {
		sum += stage.WallTime
	}
	return sum
}

// start returns a sandbox that has no network, and that has to be killed.
func (h *Handlers) start(c echo.Context, runTime time.Duration) (*sandbox, error) {
	box := &sandbox{client: c.Request(), self: h.self(c.Request()), guests: h.guests}
	life := runTime + spareLife
	body := api.NewSandbox{
		TemplateID:          api.TemplateBase,
		Timeout:             new(int64(life/time.Second) + 1),
		Metadata:            map[string]string{"api": "piston"},
		AllowInternetAccess: new(false),
		Network:             api.Network{AllowPublicTraffic: new(false)},
	}
	// A create that is cut off may still succeed, and we would not know what to kill. The router bounds it.
	resp, err := box.callSelf(context.WithoutCancel(box.client.Context()), http.MethodPost, "/v2/sandboxes", body)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	var made api.Sandbox
	if err := json.NewDecoder(resp.Body).Decode(&made); err != nil {
		return nil, err
	}
	box.id = made.SandboxID
	box.end = time.Now().Add(life)
	for _, name := range []string{api.HeaderRegion, api.HeaderRuntime} {
		c.Response().Header().Set(name, resp.Header.Get(name))
	}
	return box, nil
}

// run returns the result of at least one stage.
func (s *sandbox) run(batch guestpb.Batch) ([]guestpb.StageResult, error) {
	ctx, cancel := context.WithDeadline(s.client.Context(), s.end)
	defer cancel()
	r, err := newRequest(ctx, http.MethodPost, guestpb.BatchPath, batch)
	if err != nil {
		return nil, err
	}
	var result guestpb.BatchResult
	if refusal := s.guests.Fetch(r, s.id, &result, maxResultBytes); refusal != nil {
		return nil, api.Errorf(refusal.Code, "the job has no result: %s", refusal.Message)
	}
	if result.Problem != "" || len(result.Stages) == 0 {
		return nil, api.Errorf(http.StatusBadGateway, "the job could not be started: %.400s", result.Problem)
	}
	return result.Stages, nil
}

// kill also works once the client has left. If it fails, the sandbox ends at its timeout.
func (s *sandbox) kill() {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.client.Context()), killTimeout)
	defer cancel()
	if resp, err := s.callSelf(ctx, http.MethodDelete, "/sandboxes/"+s.id, nil); err == nil {
		resp.Body.Close()
	}
}

// callSelf returns a refusal as an *api.Error.
func (s *sandbox) callSelf(ctx context.Context, method, path string, body any) (*http.Response, error) {
	r, err := newRequest(ctx, method, path, body)
	if err != nil {
		return nil, err
	}
	r.Header.Set(api.HeaderAPIKey, s.client.Header.Get(api.HeaderAPIKey))
	resp, err := s.self.RoundTrip(r)
	if err != nil || resp.StatusCode < http.StatusBadRequest {
		return resp, err
	}
	defer resp.Body.Close()
	refusal := &api.Error{}
	if err := json.NewDecoder(resp.Body).Decode(refusal); err != nil {
		return nil, err
	}
	return nil, refusal
}

func newRequest(ctx context.Context, method, path string, body any) (*http.Request, error) {
	var content io.Reader
	if body != nil {
		data, err := json.Marshal(body)
		if err != nil {
			return nil, err
		}
		content = bytes.NewReader(data)
	}
	return http.NewRequestWithContext(ctx, method, "http://self"+path, content)
}
