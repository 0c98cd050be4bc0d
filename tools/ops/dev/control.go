package dev

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"time"

	"skerry.dev/skerry/region/transport/localsocket"
)

// serveControl takes the requests of this file's functions, on a socket in the world's directory.
func (w *world) serveControl() (stop func(), _ error) {
	return localsocket.Serve(w.cfg.Dir, map[string]localsocket.Handler{
		"restart": func(ctx context.Context, q url.Values) error { return w.restart(ctx, q["name"]) },
		"reboot": func(ctx context.Context, q url.Values) error {
			return w.reboot(ctx, q.Get("name"), q.Get("hard") == "true")
		},
		"kill": w.timeLimited(func(q url.Values) error { return w.kill(q["name"]) }),
		"cut":  w.timeLimited(func(q url.Values) error { return w.network.cut(q.Get("region"), Cut(q.Get("cut"))) }),
		"heal": func(ctx context.Context, _ url.Values) error { return w.heal(ctx) },
	})
}

// Restart restarts processes, dead or alive, of the world that runs in dir.
func Restart(ctx context.Context, dir string, names []string) error {
	return send(ctx, dir, "restart", url.Values{"name": names})
}

// Reboot does to a node what a reboot of its host would, or if hard is set, a loss of power.
func Reboot(ctx context.Context, dir, node string, hard bool) error {
	return send(ctx, dir, "reboot", url.Values{"name": {node}, "hard": {strconv.FormatBool(hard)}})
}

// Kill kills processes, until Heal or for as long as limit.
func Kill(ctx context.Context, dir string, names []string, limit time.Duration) error {
	return send(ctx, dir, "kill", url.Values{"name": names, "limit": {limit.String()}})
}

// Partition drops a region's packets, until Heal or for as long as limit.
func Partition(ctx context.Context, dir, region string, cut Cut, limit time.Duration) error {
	return send(ctx, dir, "cut", url.Values{"region": {region}, "cut": {string(cut)}, "limit": {limit.String()}})
}

// Heal undoes every Kill and Partition.
func Heal(ctx context.Context, dir string) error { return send(ctx, dir, "heal", nil) }

// Runs reports whether a world runs in dir that this user can control.
func Runs(dir string) bool { return localsocket.Exists(dir) }

func send(ctx context.Context, dir, name string, args url.Values) error {
	err := localsocket.Send(ctx, dir, name, args)
	if errors.Is(err, localsocket.ErrNobody) {
		return fmt.Errorf("no `skerry dev` of this user is running in %w", err)
	}
	return err
}
