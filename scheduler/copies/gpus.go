package copies

import (
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/scheduler/state"
)

// CheckNoGPUs refuses to do what needs a snapshot to a sandbox that has GPUs. undergo is as in "be paused".
func CheckNoGPUs(s *state.Sandbox, undergo string) error {
	if s.GetGpus() == 0 {
		return nil
	}
	return failure.Errorf(failure.Unsupported, "a sandbox that has GPUs cannot %s, since a snapshot cannot hold "+
		"a GPU's state; it runs on until it is killed or times out, so copy its files out, or keep them on a volume",
		undergo)
}
