package skerry

import (
	"context"
	"encoding/base64"
	"errors"
	"maps"
	"net/http"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/api"
)

// As returns a handle whose commands run as that user of the sandbox, and whose
// files belong to it. Cells always run as the default user, for which "" stands.
func (s *Sandbox) As(user string) *Sandbox {
	other := *s
	other.user = user
	return &other
}

// header addresses one of the sandbox's services.
func (s *Sandbox) header(port string) http.Header {
	header := http.Header{}
	header.Set(api.HeaderSandboxID, s.SandboxID)
	header.Set(api.HeaderSandboxPort, port)
	header.Set(api.HeaderAccessToken, s.EnvdAccessToken)
	if s.user != "" {
		header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(s.user+":")))
	}
	return header
}

// intoSandbox is a connect.HTTPClient.
type intoSandbox struct{ *Sandbox }

func (s intoSandbox) Do(r *http.Request) (*http.Response, error) {
	maps.Copy(r.Header, s.header(api.DaemonPort))
	return s.client.do(r)
}

// daemonClient returns a client of one of the services of the sandbox's daemon.
func daemonClient[Service any](s *Sandbox, newClient func(connect.HTTPClient, string, ...connect.ClientOption) Service) Service {
	return newClient(intoSandbox{s}, s.client.url, connect.WithReadMaxBytes(s.client.maxReply))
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
