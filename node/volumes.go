package node

import (
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/mounts"
	"skerry.dev/skerry/proto/api"
)

// mount gives a sandbox its volumes. It is called before the sandbox runs.
func (a *agent) mount(s *sandbox, in *instance.Instance, isNew bool) error {
	if s.place.Volumes == nil {
		return nil
	}
	s.mounts = a.mountsOf(s)
	s.mounts.Daemon, s.mounts.Dial, s.mounts.Named = in.Guest(), in.Machine().Dial, s.named
	err := s.mounts.Attach(s.ctx)
	if err != nil && !isNew {
		// Its user's state is worth more than a mount, which is tried again.
		a.logLife(s, api.LevelError, "the sandbox's volumes are not mounted: "+err.Error())
		return nil
	}
	return err
}

func (a *agent) mountsOf(s *sandbox) *mounts.Sandbox {
	return &mounts.Sandbox{ID: s.place.SandboxId, Mounts: s.place.Volumes.GetMounts(), Homes: a.volumes}
}

// unmount is for a sandbox that has ended. The caller holds mu.
func (a *agent) unmount(s *sandbox) {
	if s.place.Volumes != nil && s.instance != nil && !a.closed {
		a.work.Go(func() { a.mountsOf(s).Release(a.ctx) })
	}
}
