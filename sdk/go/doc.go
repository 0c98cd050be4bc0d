// Package skerry is a Go client for a Skerry deployment.
//
// A [Client] creates, finds and lists sandboxes. A [Sandbox] then runs
//
//   - cells, which keep their state: [Sandbox.RunCode], [Sandbox.RunCell] and [Sandbox.StreamCell];
//   - commands and terminals: [Sandbox.Exec], or in the background [Sandbox.StartCommand] and [Sandbox.Attach];
//
// and has files ([Sandbox.Upload], [Sandbox.Open], [Sandbox.ListDir]), and can be forked, paused,
// snapshotted and moved. The operator's calls are those of [Client.Admin].
//
// # Errors
//
// A refusal is an *api.Error, whose message names the cause, and [StatusOf] gives its HTTP status.
// A command that fails, or a cell that raises an exception, is no error: see [Exit] and [Execution].
// No call that changes something is repeated.
//
// # Trust
//
// All that comes from a sandbox, file names and error messages too, is the work of the code
// that runs there. This package bounds its size, and does not otherwise check it.
package skerry
