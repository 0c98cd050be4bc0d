package roles

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/spf13/pflag"

	"skerry.dev/skerry/node"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/tools/server/runtimes"
)

// Node is a node's settings, before its runtime is chosen.
type Node struct {
	node.Config
	Runtime      runtimes.Config
	storeKeyFile string
	egress       egressInputs
}

// AddRuntimeFlags adds the flags that choose a runtime, and gives cfg their defaults.
func AddRuntimeFlags(flags *pflag.FlagSet, cfg *runtimes.Config) {
	*cfg = runtimes.Defaults()
	flags.StringVar(&cfg.Name, "runtime", cfg.Name, "auto, firecracker or gvisor; firecracker never falls back")
	flags.StringVar(&cfg.Firecracker, "firecracker-bin", cfg.Firecracker,
		"`PATH` of Firecracker; also $"+runtimes.FirecrackerVariable)
	flags.StringVar(&cfg.Jailer, "jailer-bin", cfg.Jailer, "`PATH` of its jailer; also $"+runtimes.JailerVariable)
	flags.StringVar(&cfg.Kernel, "kernel", "",
		"`FILE` of a guest kernel with its drivers built in, in place of the stock one")
	flags.DurationVar(&cfg.ProbeTimeout, "probe-timeout", cfg.ProbeTimeout, "how long a probe microVM may take to boot")
}

// AddGPUsFlag adds --gpus. It follows AddRuntimeFlags.
func AddGPUsFlag(flags *pflag.FlagSet, cfg *runtimes.Config) {
	flags.Var(&cfg.GPUs, "gpus",
		"the NVIDIA GPUs that sandboxes may ask for: all, or indexes or UUIDs; this exposes the host's driver to them")
}

// AddFlags adds those that mean the same to node, to serve and to dev.
func (cfg *Node) AddFlags(flags *pflag.FlagSet) {
	AddRuntimeFlags(flags, &cfg.Runtime)
	AddGPUsFlag(flags, &cfg.Runtime)
	egressFlags(flags, &cfg.Egress, &cfg.egress)
	flags.Int64Var(&cfg.MemoryMB, "node-memory-mb", 0, "memory that a node may count on, if less than its host's")
	flags.Int64Var(&cfg.ReserveMB, "reserve-mb", node.DefaultReserveMB,
		"the least memory that a sandbox counts for, up to its limit")
	flags.Var(autoAmount{&cfg.PoolGrowthMB}, "pool-growth-mb",
		"memory by which a node's pools may grow, in all, after creates have missed them; "+
			"auto is a tenth of its memory for sandboxes, up to 4096")
	flags.StringVar(&cfg.storeKeyFile, "store-key-file", "",
		"`FILE` with a secret of at least 32 bytes that encrypts the store")
	flags.Int64Var(&cfg.CacheMB, "cache-mb", node.DefaultCacheMB, "disk for a node's own copies of snapshots")
	flags.Var((*mirrorsFlag)(&cfg.RegistryMirrors), "registry-mirror",
		"a mirror that images are pulled from first; it is Docker Hub's unless a registry is named (repeatable)")
	flags.DurationVar(&cfg.FrozenFor, "frozen-for", node.DefaultFrozenFor,
		"how long a paused sandbox stays in its node's memory")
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

// AddStoreFlag adds --store. It is apart, since dev gives each region a store of its own.
func (cfg *Node) AddStoreFlag(flags *pflag.FlagSet) {
	flags.StringVar(&cfg.Store, "store", "",
		"the region's snapshots: a `DIR` that its nodes share, or s3://BUCKET/PREFIX (default: in the node's DIR)")
}

// Check finds a bad flag before anything is started, and reads the files that flags name.
func (cfg *Node) Check() error {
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
			return fmt.Errorf("--store-key-file needs at least %d bytes; make one with `openssl rand -hex 32`",
				store.MinKeyBytes)
		}
	}
	return errors.Join(cfg.egress.read(&cfg.Egress), cfg.Runtime.Check())
}
