package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/spf13/pflag"

	"skerry.dev/skerry/node"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/scheduler"
	"skerry.dev/skerry/tools/server/runtimes"
)

// These flags mean the same to a role's own command, to serve and to dev.

func schedulerFlags(flags *pflag.FlagSet, cfg *scheduler.Config) {
	flags.DurationVar(&cfg.NodeGrace, "node-grace", scheduler.DefaultNodeGrace, "how long a silent node keeps its volumes, and stays listed if it has no sandboxes")
	flags.DurationVar(&cfg.PausedRetention, "paused-retention", 0, "delete a sandbox that stays paused this long (0: never)")
	flags.Uint64Var(&cfg.SnapshotEntries, "snapshot-entries", 8192, "Raft log entries between snapshots")
}

// nodeConfig is a node's, before its runtime is chosen.
type nodeConfig struct {
	node.Config
	runtime      runtimes.Config
	storeKeyFile string
	egress       egressInputs
}

func runtimeFlags(flags *pflag.FlagSet, cfg *runtimes.Config) {
	*cfg = runtimes.Defaults()
	flags.StringVar(&cfg.Name, "runtime", cfg.Name, "auto, firecracker or gvisor; firecracker never falls back")
	flags.StringVar(&cfg.Firecracker, "firecracker-bin", cfg.Firecracker, "`PATH` of Firecracker; also $"+runtimes.FirecrackerVariable)
	flags.StringVar(&cfg.Jailer, "jailer-bin", cfg.Jailer, "`PATH` of its jailer; also $"+runtimes.JailerVariable)
	flags.StringVar(&cfg.Kernel, "kernel", "", "`FILE` of a guest kernel with its drivers built in, in place of the stock one")
	flags.DurationVar(&cfg.ProbeTimeout, "probe-timeout", cfg.ProbeTimeout, "how long a probe microVM may take to boot")
}

func nodeFlags(flags *pflag.FlagSet, cfg *nodeConfig) {
	runtimeFlags(flags, &cfg.runtime)
	egressFlags(flags, &cfg.Egress, &cfg.egress)
	flags.Int64Var(&cfg.MemoryMB, "node-memory-mb", 0, "memory that a node may count on, if less than its host's")
	flags.Int64Var(&cfg.ReserveMB, "reserve-mb", node.DefaultReserveMB, "the least memory that a sandbox counts for, up to its limit")
	flags.Var(autoAmount{&cfg.PoolGrowthMB}, "pool-growth-mb", "memory by which a node's pools may grow, in all, after creates have missed them; auto is a tenth of its memory for sandboxes, up to 4096")
	flags.StringVar(&cfg.storeKeyFile, "store-key-file", "", "`FILE` with a secret of at least 32 bytes that encrypts the store")
	flags.Int64Var(&cfg.CacheMB, "cache-mb", node.DefaultCacheMB, "disk for a node's own copies of snapshots")
	flags.DurationVar(&cfg.FrozenFor, "frozen-for", node.DefaultFrozenFor, "how long a paused sandbox stays in its node's memory")
}

// An autoAmount is a flag whose value is nil for auto.
type autoAmount struct{ value **int64 }

func (autoAmount) Type() string { return "MB" }

func (a autoAmount) String() string {
	if *a.value == nil {
		return "auto"
	}
	return strconv.FormatInt(**a.value, 10)
}

func (a autoAmount) Set(text string) error {
	if text == "auto" {
		*a.value = nil
		return nil
	}
	amount, err := strconv.ParseInt(text, 10, 64)
	if err != nil || amount < 0 {
		return errors.New("give auto, or a number that is not negative")
	}
	*a.value = &amount
	return nil
}

// storeFlag is apart, since dev gives each region a store of its own.
func storeFlag(flags *pflag.FlagSet, cfg *nodeConfig) {
	flags.StringVar(&cfg.Store, "store", "", "the region's snapshots: a `DIR` that its nodes share, or s3://BUCKET/PREFIX (default: in the node's DIR)")
}

// check finds a bad flag before anything is started, and reads the files that flags name.
func (cfg *nodeConfig) check() error {
	for _, amount := range []struct {
		flag  string
		value int64
	}{
		{"node-memory-mb", cfg.MemoryMB}, {"reserve-mb", cfg.ReserveMB},
		{"cache-mb", cfg.CacheMB}, {"frozen-for", int64(cfg.FrozenFor)},
	} {
		if amount.value < 0 {
			return fmt.Errorf("--%s cannot be negative", amount.flag)
		}
	}
	if cfg.storeKeyFile != "" {
		key, err := os.ReadFile(cfg.storeKeyFile)
		if err != nil {
			return fmt.Errorf("--store-key-file: %w", err)
		}
		cfg.StoreKey = bytes.TrimSpace(key)
		if len(cfg.StoreKey) < store.MinKeyBytes {
			return fmt.Errorf("--store-key-file needs at least %d bytes; make one with `openssl rand -hex 32`", store.MinKeyBytes)
		}
	}
	return errors.Join(cfg.egress.read(&cfg.Egress), cfg.runtime.Check())
}

// passOn adds flags to a command, and returns a function that repeats those
// that were given as arguments for another.
func passOn(to *pflag.FlagSet, define func(*pflag.FlagSet)) func() []string {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	define(flags)
	to.AddFlagSet(flags)
	return func() (args []string) {
		flags.VisitAll(func(f *pflag.Flag) {
			if f.Changed {
				args = append(args, "--"+f.Name+"="+f.Value.String())
			}
		})
		return args
	}
}
