package node

import (
	"context"
	"path/filepath"

	"skerry.dev/skerry/node/archive"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/mounts"
	"skerry.dev/skerry/node/volume"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/volumepb"
)

// openVolumes is called once it is known which store the node has joined, if any.
func (a *agent) openVolumes() error {
	home, err := volume.OpenHome(filepath.Join(a.cfg.Dir, volumesDir), a.archive.Store, a.cfg.Logger)
	if err == nil {
		a.volumes = mounts.NewHomes(home, a.cfg.Credentials)
	}
	return err
}

func (a *agent) obeyVolumeOrder(ctx context.Context, order *volumepb.Order) (*nodepb.Reply, error) {
	return archive.Bounded(ctx, func() (reply *nodepb.Reply, err error) {
		reply = done()
		reply.Volumes, err = a.volumes.Execute(ctx, order)
		return reply, err
	})
}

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
