package opscmd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/node/store/bucket"
	"skerry.dev/skerry/tools/cli/cmdline"
	"skerry.dev/skerry/tools/cli/output"
)

// copyProgressEvery is how often a long copy says how far it has come.
const copyProgressEvery = 5 * time.Second

func storeCommand() *cobra.Command {
	return cmdline.Parent("store", "Work on a region's store of snapshots and volumes", copyStoreCommand())
}

func copyStoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "copy FROM TO",
		Short: "Copy a region's store, to move it or to back it up",
		Args:  cobra.ExactArgs(2),
		Long: "Copy a region's store. Each is a directory or s3://BUCKET/PREFIX, and TO is empty or an earlier copy.\n" +
			"Only what TO lacks is copied, so a copy that was cut short goes on, and nothing is deleted.\n" +
			"A volume in TO is replaced by its later state. Nodes may run meanwhile.",
	}
	keyFile := cmd.Flags().String("store-key-file", "",
		"the `FILE` that the region's nodes have, if the store is encrypted")
	var opts store.CopyOptions
	cmd.Flags().BoolVar(&opts.Recheck, "recheck", false, "also read all that an earlier copy has finished, and mend it")
	run := func(ctx context.Context, args []string) (store.Copied, error) {
		stores, err := openStores(ctx, *keyFile, args)
		if err != nil {
			return store.Copied{}, err
		}
		shown := time.Now()
		opts.Progress = func(done, total int) {
			if time.Since(shown) > copyProgressEvery {
				shown = time.Now()
				fmt.Fprintf(cmd.ErrOrStderr(), "%d of %d snapshots and images\n", done, total)
			}
		}
		copied, err := stores[0].Copy(ctx, stores[1], opts)
		if err == nil && len(copied.Damaged) > 0 {
			err = output.ShownError("some snapshots or volumes are damaged, and were left out; all the others have been copied")
		}
		return copied, err
	}
	show := func(t *output.Table, copied store.Copied) {
		t.Row("SNAPSHOTS AND IMAGES", "VOLUMES", "NEW CHUNKS", "NEW BYTES")
		t.Row(copied.Snapshots, copied.Volumes, copied.Chunks, copied.Bytes)
		for _, name := range slices.Sorted(maps.Keys(copied.Damaged)) {
			t.Row(name + ": " + copied.Damaged[name])
		}
	}
	return output.Report(cmd, run, show)
}

func openStores(ctx context.Context, keyFile string, locations []string) (stores []*store.Store, err error) {
	var key []byte
	if keyFile != "" {
		if key, err = os.ReadFile(keyFile); err != nil {
			return nil, fmt.Errorf("--store-key-file: %w", err)
		}
	}
	for _, location := range locations {
		if location == "" {
			return nil, errors.New("a store is a directory or an s3:// URL, and not empty")
		}
		b, err := bucket.Open(ctx, location)
		if err != nil {
			return nil, err
		}
		s, err := store.New(b, bytes.TrimSpace(key))
		if err != nil {
			return nil, err
		}
		stores = append(stores, s)
	}
	return stores, nil
}
