package opscmd

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/region/consensus/backup"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/remote"
)

func backupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Save the state of the federation and of every region",
		Args:  cobra.ExactArgs(1),
		Long: "Save the state of the federation and of every region in one file, which is encrypted under the admin key.\n" +
			"It does not hold the regions' stores (see `skerry store copy`), " +
			"volumes' files, or the memory of sandboxes that run.",
	}
	partial := cmd.Flags().Bool("partial", false, "leave out the regions that are down")
	overwrite := cmd.Flags().Bool("overwrite", false, "replace FILE if it is not a backup")
	run := func(ctx context.Context, admin *skerry.Admin, args []string) (api.Backup, error) {
		key, err := remote.AdminKey(cmd)
		if err == nil && !*overwrite {
			err = checkReplaceable(args[0])
		}
		if err != nil {
			return api.Backup{}, err
		}
		return saveBackup(ctx, admin, key, args[0], *partial)
	}
	remote.SlowAdminReport(cmd, run, showBackup)
	cmd.AddCommand(inspectCommand())
	return cmd
}

func inspectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "inspect FILE",
		Aliases: []string{"verify"},
		Short:   "Check all of a backup, and say what it holds",
		Args:    cobra.ExactArgs(1),
		Long:    "Check all of a backup, and say what it holds. It needs the admin key, and no gateway.",
	}
	remote.AddEndpointFlag(cmd)
	run := func(_ context.Context, args []string) (api.Backup, error) {
		key, err := remote.AdminKey(cmd)
		if err != nil {
			return api.Backup{}, err
		}
		file, err := os.Open(args[0])
		if err != nil {
			return api.Backup{}, err
		}
		defer file.Close()
		return backup.Read(file, key, nil)
	}
	return output.Report(cmd, run, showBackup)
}

// checkReplaceable lets a backup take the place of an earlier one, and of nothing else.
func checkReplaceable(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return nil // writing it says what is wrong
	}
	if info.Mode().IsRegular() && info.Size() == 0 {
		return nil
	}
	if file, err := os.Open(path); err == nil {
		defer file.Close()
		if info.Mode().IsRegular() && backup.Is(file) {
			return nil
		}
	}
	return fmt.Errorf("%s exists, and is not a backup; choose another name, or pass --overwrite", path)
}

// saveBackup leaves the file as it was unless the new one is whole.
func saveBackup(ctx context.Context, admin *skerry.Admin, key, path string, partial bool) (api.Backup, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return api.Backup{}, fmt.Errorf("%s is not a regular file", path)
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)),
		renameio.WithStaticPermissions(0o600))
	if err != nil {
		return api.Backup{}, err
	}
	defer file.Cleanup() //nolint:errcheck // what is left is encrypted, and hidden
	body, err := admin.Backup(ctx, partial)
	if err != nil {
		return api.Backup{}, err
	}
	defer body.Close()
	if _, err := io.Copy(file, body); err != nil {
		return api.Backup{}, fmt.Errorf("saving the backup: %w", err)
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return api.Backup{}, err
	}
	summary, err := backup.Read(file, key, nil)
	if err != nil {
		return summary, err
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return summary, err
	}
	return summary, stored.Sync(filepath.Dir(path))
}

func showBackup(t *output.Table, b api.Backup) {
	t.Row(fmt.Sprintf("The backup of %s is whole.", b.TakenAt.Format(time.RFC3339)))
	t.Row("PART", "FROM", "BYTES", "HOLDS")
	for _, part := range b.Parts {
		var counts []string
		for _, kind := range slices.Sorted(maps.Keys(part.Counts)) {
			counts = append(counts, fmt.Sprintf("%s=%d", kind, part.Counts[kind]))
		}
		t.Row(groupName(part.Region), part.Source, part.Bytes, strings.Join(counts, " "))
	}
	for _, region := range slices.Sorted(maps.Keys(b.Missing)) {
		t.Row(groupName(region), "", 0, "LEFT OUT: "+b.Missing[region])
	}
}

func groupName(region string) string {
	if region == backup.Federation {
		return "federation"
	}
	return "region " + region
}
