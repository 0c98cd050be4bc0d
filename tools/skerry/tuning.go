package main

import (
	"github.com/spf13/pflag"

	"skerry.dev/skerry/node"
	"skerry.dev/skerry/scheduler"
	"skerry.dev/skerry/tools/runtimes"
)

// These flags mean the same to a role's own command, to serve and to dev.

func schedulerFlags(flags *pflag.FlagSet, cfg *scheduler.Config) {
	flags.DurationVar(&cfg.NodeGrace, "node-grace", scheduler.DefaultNodeGrace, "how long a quiet node's sandboxes are kept")
	flags.Uint64Var(&cfg.SnapshotEntries, "snapshot-entries", 8192, "Raft log entries between snapshots")
}

// nodeConfig is a node's, before its runtime is chosen.
type nodeConfig struct {
	node.Config
	runtime runtimes.Config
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
	flags.Int64Var(&cfg.MemoryMB, "node-memory-mb", 0, "memory that a node may count on, if less than its host's")
	flags.Int64Var(&cfg.ReserveMB, "reserve-mb", node.DefaultReserveMB, "the least memory that a sandbox counts for, up to its limit")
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
