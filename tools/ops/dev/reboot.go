package dev

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"skerry.dev/skerry/node"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/transport/localsocket"
)

// reboot ends a node's agent and all its machines, and returns once a new agent listens. Unless
// it is hard, the node is first shut down as by its host's unit.
func (w *world) reboot(ctx context.Context, name string, hard bool) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	chosen, err := w.named([]string{name})
	if err != nil {
		return err
	}
	p := chosen[0]
	if p.Role != identity.Node {
		return fmt.Errorf("%s is a %s, and only a node has a host to reboot; use `skerry dev restart`", name, p.Role)
	}
	// A reboot must not stop halfway if its caller disconnects.
	ctx = context.WithoutCancel(ctx)

	var unsaved error
	if hard {
		p.kill()
	} else {
		unsaved = w.shutDown(ctx, p)
		p.stop()
	}
	purging, cancel := context.WithTimeout(ctx, purgeTimeout)
	defer cancel()
	if err := instance.Purge(purging, p.dir(w.cfg.Dir)); err != nil {
		return err
	}
	w.killed = slices.DeleteFunc(w.killed, func(killed string) bool { return killed == name })
	if err := w.start(chosen); err != nil {
		return err
	}
	return errors.Join(unsaved, p.await(ctx, p.dial))
}

// shutDown has a node save its sandboxes. If its agent is dead, one is started for that.
func (w *world) shutDown(ctx context.Context, p *process) error {
	p.resume()
	err := node.ShutDown(ctx, p.dir(w.cfg.Dir))
	if !errors.Is(err, localsocket.ErrNobody) {
		return err
	}
	p.stop()
	if err := w.start([]*process{p}); err != nil {
		return err
	}
	// Repeat the request until the new agent takes it.
	listens := func(ctx context.Context) error {
		err = node.ShutDown(context.WithoutCancel(ctx), p.dir(w.cfg.Dir))
		if errors.Is(err, localsocket.ErrNobody) {
			return err
		}
		return nil
	}
	_ = p.await(ctx, listens) // fails when the agent ends, which it does once it has shut down
	return err
}
