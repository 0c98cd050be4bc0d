package openapi

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/e2b/filesystempb"
	"skerry.dev/skerry/proto/e2b/processpb"
)

var (
	accessToken = Credential{"accessToken", api.HeaderAccessToken, "The sandbox's envdAccessToken."}
	inSandbox   = []Param{text(api.HeaderSandboxID, "The sandbox. It may instead be in the host name, as PORT-ID.DOMAIN.")}
	asUser      = append(slices.Clip(inSandbox),
		text("Authorization", "Basic, with the name of the user to act as and no password."))
)

var procedureSummaries = map[protoreflect.Name]string{
	"Start": "Run a command or a terminal, and follow it", "Connect": "Follow a command that runs or has lately ended",
	"List": "List the commands that run", "Update": "Resize a terminal", "SendSignal": "Signal a command",
	"SendInput":   "Write to a command",
	"StreamInput": "Write to a command, in order",
	"CloseStdin":  "End a command's input",

	"Stat": "Describe a path", "ListDir": "List a directory", "MakeDir": "Make a directory, and its parents",
	"Move": "Rename a path", "Remove": "Remove a tree", "WatchDir": "Follow the changes in a directory",
	"CreateWatcher":    "Begin to collect the changes in a directory",
	"GetWatcherEvents": "Take what a watcher has collected",
	"RemoveWatcher":    "End a watcher",
}

// procedures describes a Connect service in its JSON codec.
func procedures(file protoreflect.FileDescriptor) (list []Operation) {
	service := file.Services().Get(0)
	for i := range service.Methods().Len() {
		method := service.Methods().Get(i)
		op := Operation{
			Route:   fmt.Sprintf("POST /%s/%s", service.FullName(), method.Name()),
			Summary: procedureSummaries[method.Name()],
			Auth:    []Credential{accessToken},
			Headers: asUser,
			Body:    method.Input(),
			Replies: Replies{200: method.Output()},
		}
		if method.IsStreamingClient() || method.IsStreamingServer() {
			framed := []string{"application/connect+json"}
			op.Body, op.Replies[200] = Raw{framed, method.Input()}, Raw{framed, method.Output()}
			op.Headers = append(slices.Clip(asUser),
				integer("Connect-Timeout-Ms", "When the call ends. A command that it started is killed then."),
				integer("Keepalive-Ping-Interval", "Seconds of silence before a keepalive event."))
		}
		if method.FullName() == "process.Process.Connect" {
			op.ReplyHeaders = []Param{
				integer(api.HeaderOutputOffset, "The count of the bytes of output that come before this stream's."),
			}
			op.Headers = append(op.Headers, op.ReplyHeaders...)
		}
		op.refusal = rpcError{}
		list = append(list, op)
	}
	return list
}

// An rpcError has Connect's name for its cause as its code, or an HTTP status if the
// call did not reach the sandbox.
type rpcError struct {
	Code    any    `json:"code"`
	Message string `json:"message,omitempty"`
}

type writtenFile struct {
	Name     string            `json:"name"`
	Type     string            `json:"type"`
	Path     string            `json:"path"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

func init() {
	const connect = " These are Connect procedures, which also take binary protobuf. " +
		"A stream's schema is that of each of its frames."
	area("Commands", "Processes in a sandbox."+connect, procedures(processpb.File_e2b_processpb_process_proto)...)
	area("Directories", "Paths in a sandbox."+connect, procedures(filesystempb.File_e2b_filesystempb_filesystem_proto)...)

	area("Connections", "TCP connections into a sandbox, for its owner.", Operation{
		Route: "GET " + api.TCPPath,
		Summary: "Connect to a TCP port, over a WebSocket. Its binary messages together are frames, each a " +
			"big-endian length of 4 bytes and the data. A length of zero ends a direction",
		Auth:    []Credential{accessToken},
		Headers: inSandbox,
		Query: []Param{
			integer("port", "From 1 to 65535."),
			text("host", "What the sandbox dials, under its network policy. By default it is the sandbox itself."),
		},
		Replies: Replies{101: nil},
	})

	const bytes = "application/octet-stream"
	query := []Param{
		text("path", "Relative to the user's home, unless it starts with a slash."), text("username", "The user to act as."),
		text("signature", "In place of a token, in a URL that an SDK has signed."),
		integer("signature_expiration", "When that ends, in Unix seconds."),
	}
	area("Files", "The contents of a sandbox's files.",
		Operation{
			Route:   "GET /health",
			Summary: "Succeed if the sandbox runs",
			Auth:    public,
			Headers: inSandbox,
			Replies: Replies{204: nil},
		},
		Operation{
			Route:   "GET /files",
			Summary: "Read a file",
			Auth:    []Credential{accessToken},
			Query:   query,
			Headers: append(slices.Clip(asUser), text("Range", "The part to read.")),
			Replies: Replies{200: raw(bytes), 206: raw(bytes)},
		},
		Operation{
			Route:   "POST /files",
			Summary: "Write one file, or one for each part named file. Headers X-Metadata-KEY label them",
			Auth:    []Credential{accessToken},
			Query:   query,
			Headers: asUser,
			Body:    raw(bytes, "multipart/form-data"),
			Replies: Replies{200: []writtenFile{}},
		},
	)
}
