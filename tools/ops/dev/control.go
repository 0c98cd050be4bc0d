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

func (w *world) serveControl() (stop func(), _ error) {
	return localsocket.Serve(w.cfg.Dir, map[string]localsocket.Order{
		"restart": func(ctx context.Context, q url.Values) error { return w.restart(ctx, q["name"]) },
		"reboot": func(ctx context.Context, q url.Values) error {
			return w.reboot(ctx, q.Get("name"), q.Get("hard") == "true")
		},
		"kill": w.limited(func(q url.Values) error { return w.kill(q["name"]) }),
		"cut":  w.limited(func(q url.Values) error { return w.network.cut(q.Get("region"), Cut(q.Get("cut"))) }),
		"heal": func(ctx context.Context, _ url.Values) error { return w.heal(ctx) },
	})
}

// Restart restarts processes, dead or alive, of the world that runs in dir.
func Restart(ctx context.Context, dir string, names []string) error {
	return order(ctx, dir, "restart", url.Values{"name": names})
}

// Reboot does to a node what a reboot of its host would, or if hard is set, a loss of power.
func Reboot(ctx context.Context, dir, node string, hard bool) error {
	return order(ctx, dir, "reboot", url.Values{"name": {node}, "hard": {strconv.FormatBool(hard)}})
}

// Kill kills processes, until Heal or for as long as limit.
func Kill(ctx context.Context, dir string, names []string, limit time.Duration) error {
	return order(ctx, dir, "kill", url.Values{"name": names, "limit": {limit.String()}})
}

// Partition drops a region's packets, until Heal or for as long as limit.
func Partition(ctx context.Context, dir, region string, cut Cut, limit time.Duration) error {
	return order(ctx, dir, "cut", url.Values{"region": {region}, "cut": {string(cut)}, "limit": {limit.String()}})
}

// Heal undoes every Kill and Partition.
func Heal(ctx context.Context, dir string) error { return order(ctx, dir, "heal", nil) }

// Runs reports whether this user can give orders to a world in dir.
func Runs(dir string) bool { return localsocket.Exists(dir) }

func order(ctx context.Context, dir, name string, args url.Values) error {
	err := localsocket.Send(ctx, dir, name, args)
	if errors.Is(err, localsocket.ErrNobody) {
		return fmt.Errorf("no `skerry dev` of this user is running in %w", err)
	}
	return err
}
