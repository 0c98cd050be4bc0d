package guest

import (
	"context"
	"encoding/binary"
	"net/http"
	"strings"

	"skerry.dev/skerry/node/guest/command"
	"skerry.dev/skerry/proto/e2b/filesystempb"
	"skerry.dev/skerry/proto/e2b/processpb"
)

// rehearse plays a client's first requests, so that the tables which protobuf,
// the runtime and os/exec build on first use are in the snapshot. It uses
// services of its own, and so leaves no finished command behind. A failure
// costs only speed.
func rehearse(ctx context.Context, config Config) {
	routes := clientRoutes(command.NewService(config.Spawner, config.Accounts), config.Accounts)
	post := func(path, contentType, body string) {
		if req, err := http.NewRequestWithContext(ctx, http.MethodPost, path, strings.NewReader(body)); err == nil {
			req.Header.Set("Content-Type", contentType)
			routes.ServeHTTP(discardedResponse{make(http.Header)}, req)
		}
	}
	const start = `{"process": {"cmd": "/bin/echo"}, "stdin": false}`
	envelope := binary.BigEndian.AppendUint32([]byte{0}, uint32(len(start)))
	post(processpb.ProcessStartProcedure, "application/connect+json", string(envelope)+start)
	post(filesystempb.FilesystemStatProcedure, "application/json", `{"path": "/"}`)
}

type discardedResponse struct{ header http.Header }

func (d discardedResponse) Header() http.Header       { return d.header }
func (discardedResponse) Write(p []byte) (int, error) { return len(p), nil }
func (discardedResponse) WriteHeader(int)             {}
func (discardedResponse) Flush()                      {}
