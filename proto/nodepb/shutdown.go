package nodepb

import (
	"strconv"
	"strings"
)

const shutdownPrefix = "shutdown-"

// ShutdownID is the ID under which a node saves a copy when its host shuts down. Since it
// follows from the copy, a node needs no leader to choose it, and any leader can look for it.
func ShutdownID(sandboxID string, epoch uint64) string {
	return shutdownPrefix + sandboxID + "-" + strconv.FormatUint(epoch, 36)
}

// ParseShutdownID reports false for any other ID.
func ParseShutdownID(id string) (sandboxID string, epoch uint64, ok bool) {
	rest, ok := strings.CutPrefix(id, shutdownPrefix)
	if !ok {
		return "", 0, false
	}
	sandboxID, number, _ := strings.Cut(rest, "-")
	epoch, err := strconv.ParseUint(number, 36, 64)
	return sandboxID, epoch, err == nil
}

// ShutdownJob pauses a copy under its ShutdownID. A node that does not have the copy
// answers with that pause, if the store has it.
func ShutdownJob(tenant, sandboxID string, epoch uint64) *Job {
	capture := &Capture{SandboxId: sandboxID, Epoch: epoch, Tenant: tenant, Purpose: Capture_PURPOSE_PAUSE, Moving: true}
	return &Job{Id: ShutdownID(sandboxID, epoch), Kind: &Job_Capture{Capture: capture}}
}
