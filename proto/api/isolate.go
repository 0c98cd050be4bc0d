package api

import (
	"fmt"
	"strings"
)

// The templates that ship for isolates.
const (
	TemplateIsolateJS     = "isolate-js"
	TemplateIsolatePython = "isolate-python"
)

// IsolateSnapshotPath is a route of an isolate's interpreter. A GET gives its variables and files as a
// portable snapshot, which a browser can resume, and a PUT replaces them with those of one.
const IsolateSnapshotPath = "/isolate/snapshot"

// RuntimeIsolate is the runtime of an isolate's snapshot, which restores on any node.
const RuntimeIsolate = "isolate"

// IsolateRuntime returns the HeaderRuntime of an isolate whose worker runs under a node's runtime.
func IsolateRuntime(nodeRuntime string) string { return RuntimeIsolate + "+" + nodeRuntime }

// IsIsolate reports whether a HeaderRuntime is an isolate's.
func IsIsolate(runtime string) bool { return strings.HasPrefix(runtime, RuntimeIsolate) }

// NotInIsolate refuses something that only a Linux sandbox has, such as "commands", and says what to use.
func NotInIsolate(what string) string {
	return fmt.Sprintf("an isolate has no %s; use the template %s or %s, which are Linux sandboxes",
		what, TemplateInterpreter, TemplateBase)
}
