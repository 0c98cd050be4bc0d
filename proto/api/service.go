package api

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"skerry.dev/skerry/proto/e2b/filesystempb"
	"skerry.dev/skerry/proto/e2b/processpb"
)

// The ports that SDKs name for a sandbox's services.
const (
	DaemonPort      = "49983"
	InterpreterPort = "49999"
)

var servicePorts = func() map[string]string {
	ports := map[string]string{
		"/health":               DaemonPort,
		"/files":                DaemonPort,
		TCPPath:                 DaemonPort,
		"/execute":              InterpreterPort,
		"/contexts":             InterpreterPort,
		"/contexts/:id":         InterpreterPort,
		"/contexts/:id/restart": InterpreterPort,
		ToolCellPath:            InterpreterPort,
		ToolResultPath:          InterpreterPort,
		IsolateSnapshotPath:     InterpreterPort,
	}
	daemonFiles := []protoreflect.FileDescriptor{
		processpb.File_e2b_processpb_process_proto,
		filesystempb.File_e2b_filesystempb_filesystem_proto,
	}
	for _, file := range daemonFiles {
		service := file.Services().Get(0)
		for i := range service.Methods().Len() {
			ports["/"+string(service.FullName())+"/"+string(service.Methods().Get(i).Name())] = DaemonPort
		}
	}
	return ports
}()

// contextID matches a context's ID in a path. It does not match one, such as "..", that leads elsewhere.
var contextID = regexp.MustCompile(`^/contexts/[^/.][^/]*`)

// ServiceRoutes lists the paths of a sandbox's services. No other route of a guest is
// open to clients.
func ServiceRoutes() []string { return slices.Sorted(maps.Keys(servicePorts)) }

// ServicePort returns the port of the sandbox service that has a route, or ""
// if none does.
func ServicePort(route string) string { return servicePorts[ServiceRoute(route)] }

// ServiceRoute returns the one of ServiceRoutes that a path matches, or "".
func ServiceRoute(path string) string {
	if strings.HasPrefix(path, "/contexts/") {
		path = contextID.ReplaceAllLiteralString(path, "/contexts/:id")
	}
	if _, ok := servicePorts[path]; !ok {
		return ""
	}
	return path
}
