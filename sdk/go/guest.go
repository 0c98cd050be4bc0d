package skerry

import (
	"context"
	"encoding/base64"
	"errors"
	"maps"
	"net/http"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/e2b/filesystempb"
	"skerry.dev/skerry/proto/e2b/processpb"
)

// As returns a handle whose commands run as that user of the sandbox, and whose
// files belong to it. Cells always run as the default user, for which "" stands.
func (s *Sandbox) As(user string) *Sandbox {
	other := *s
	other.user = user
	return &other
}

// A guest reaches the services inside one sandbox, through the gateway, as one of its users.
type guest struct {
	client    *Client
	sandboxID string
	token     string
	user      string
}

func (s *Sandbox) guest() guest {
	return guest{client: s.client, sandboxID: s.SandboxID, token: s.EnvdAccessToken, user: s.user}
}

// header addresses one of the sandbox's services.
func (g guest) header(port string) http.Header {
	header := http.Header{}
	header.Set(api.HeaderSandboxID, g.sandboxID)
	header.Set(api.HeaderSandboxPort, port)
	header.Set(api.HeaderAccessToken, g.token)
	if g.user != "" {
		header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(g.user+":")))
	}
	return header
}

// Do sends a request to the sandbox's daemon. It makes a guest a connect.HTTPClient.
func (g guest) Do(r *http.Request) (*http.Response, error) {
	maps.Copy(r.Header, g.header(api.DaemonPort))
	return g.client.do(r)
}

func (g guest) processes() processpb.ProcessClient {
	return processpb.NewProcessClient(g, g.client.url, connect.WithReadMaxBytes(g.client.maxReply))
}

func (g guest) filesystem() filesystempb.FilesystemClient {
	return filesystempb.NewFilesystemClient(g, g.client.url, connect.WithReadMaxBytes(g.client.maxReply))
}

var statusOfCode = map[connect.Code]int{
	connect.CodeInvalidArgument:   http.StatusBadRequest,
	connect.CodeUnauthenticated:   http.StatusUnauthorized,
	connect.CodePermissionDenied:  http.StatusForbidden,
	connect.CodeNotFound:          http.StatusNotFound,
	connect.CodeAlreadyExists:     http.StatusConflict,
	connect.CodeResourceExhausted: http.StatusTooManyRequests,
	connect.CodeAborted:           http.StatusConflict,
	connect.CodeUnavailable:       http.StatusServiceUnavailable,
	connect.CodeDeadlineExceeded:  http.StatusGatewayTimeout,
}

// plain gives an RPC's error the form that those of all other calls have.
func plain(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return refusal
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if coded, ok := errors.AsType[*connect.Error](err); ok && connect.IsWireError(err) { // at the end of a stream
		status, known := statusOfCode[coded.Code()]
		if !known {
			status = http.StatusInternalServerError
		}
		return &api.Error{Code: status, Message: coded.Message(), RewoundTo: coded.Meta().Get(api.HeaderRewoundTo)}
	}
	return err
}
