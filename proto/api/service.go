package api

import (
	"path"
	"strings"
)

// The ports that SDKs name for a sandbox's services.
const (
	DaemonPort      = "49983"
	InterpreterPort = "49999"
)

// ServicePort returns the port of the sandbox service that has a route, or ""
// if none does. No other route of a guest is open to clients.
func ServicePort(route string) string {
	switch {
	case route != path.Clean(route):
		return ""
	case route == "/health", route == "/files",
		strings.HasPrefix(route, "/process.Process/"), strings.HasPrefix(route, "/filesystem.Filesystem/"):
		return DaemonPort
	case route == "/execute", route == "/contexts", strings.HasPrefix(route, "/contexts/"):
		return InterpreterPort
	default:
		return ""
	}
}
