package opscmd

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"skerry.dev/skerry/node/host/userns"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/ops/setup"
	"skerry.dev/skerry/tools/server/assets"
)

func setupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "setup",
		Short: "Prepare this host: the root images, the guest kernel, Firecracker and a GeoIP database",
		Long: "Build the root images and the guest kernel, or take them from a bundle, " +
			"and offer to download Firecracker and\n" +
			"DB-IP City Lite. All goes to /var/lib/skerry-assets, an ordinary user's ~/.local/share/skerry-assets,\n" +
			"or $SKERRY_ASSETS. It is safe to interrupt, and to repeat.\n" +
			"$" + assets.ExtrasVariable + " lists the extra images to build, or is none; by default all are built.",
	}
	cfg := setup.Config{Lib: assets.Find()}
	flags := cmd.Flags()
	flags.StringVar(&cfg.Bundle, "bundle", "", "install the bundle in `FILE`, which needs no network")
	flags.StringVar(&cfg.Export, "export", "",
		"afterwards, write all that this host has to `FILE`, as a bundle for others")
	flags.BoolVar(&cfg.Images, "images", true,
		"build the root images and the guest kernel if they are missing; only a node needs them")
	flags.BoolVar(&cfg.Rebuild, "rebuild", false, "build them even if they are there, with Debian's latest fixes")
	yes := flags.BoolP("yes", "y", false, "accept both downloads")
	flags.BoolVar(&cfg.Firecracker, "download-firecracker", false,
		"download the official Firecracker release, for microVMs")
	flags.BoolVar(&cfg.GeoIP, "download-geoip", false,
		"download the latest DB-IP City Lite, to route clients by their address")
	flags.StringVar(&cfg.FirecrackerVersion, "firecracker-version", setup.FirecrackerVersion, "the `RELEASE` to download")
	flags.StringVar(&cfg.FirecrackerSHA256, "firecracker-sha256", "",
		"the `CHECKSUM` that its archive has to have, beside the published one")
	flags.StringVar(&cfg.Mirrors.Firecracker, "firecracker-mirror", setup.FirecrackerMirror,
		"`URL` with a folder for each release")
	flags.StringVar(&cfg.Mirrors.GeoIP, "geoip-mirror", setup.GeoIPMirror, "`URL` with DB-IP's files")
	flags.StringVar(&cfg.Mirrors.Debian, "debian-mirror", "",
		"`URL` of a Debian archive, which apt in sandboxes then uses too")
	flags.StringVar(&cfg.Mirrors.DebianSecurity, "debian-security-mirror", "",
		"`URL` of Debian's security archive, to go with that")
	flags.StringVar(&cfg.Mirrors.PyPI, "pypi-mirror", "", "`URL` of a Python package index")
	flags.StringVar(&cfg.Mirrors.NPM, "npm-mirror", "", "`URL` of an npm registry")

	run := func(ctx context.Context, _ []string) ([]setup.Status, error) {
		var err error
		if cfg.Extras, err = assets.WantedExtras(); err != nil {
			return nil, err
		}
		if err := cfg.Check(); err != nil {
			return nil, err
		}
		if cfg.Bundle == "" && (cfg.Images || cfg.Rebuild) {
			cfg.NoRoot = userns.EnterWithManyIDs()
		}
		cfg.Progress = cmd.ErrOrStderr()
		if err := offerDownloads(cmd, &cfg, *yes); err != nil {
			return nil, err
		}
		parts, err := setup.Run(ctx, cfg)
		if err != nil && slices.ContainsFunc(parts, func(s setup.Status) bool { return s.Changed }) {
			err = output.ShownError(err.Error())
		}
		return parts, err
	}
	return output.Report(cmd, run, showParts)
}

// offerDownloads asks about those that no flag has decided, before the long work begins.
func offerDownloads(cmd *cobra.Command, cfg *setup.Config, yes bool) (err error) {
	stdin, _ := cmd.InOrStdin().(*os.File)
	mayAsk := stdin != nil && term.IsTerminal(int(stdin.Fd())) && cfg.Bundle == "" && !output.WantsJSON(cmd)
	answers := bufio.NewScanner(cmd.InOrStdin())
	offer := func(part assets.Part, wanted *bool, question string) {
		switch {
		case err != nil || cmd.Flags().Changed("download-"+string(part)):
		case yes:
			*wanted = true
		case mayAsk && !cfg.Lib.Has(part):
			*wanted, err = confirmDownload(cmd.Context(), answers, cmd.ErrOrStderr(), question)
		}
	}
	if setup.MicroVMs && (cfg.Images || cfg.Rebuild) {
		offer(assets.Firecracker, &cfg.Firecracker,
			"Download Firecracker "+cfg.FirecrackerVersion+" (Apache-2.0), to run sandboxes as microVMs where KVM works?")
	}
	offer(assets.GeoIP, &cfg.GeoIP, "Download DB-IP City Lite (CC BY 4.0), to send each client to its nearest region?")
	return err
}

// confirmDownload takes an empty line for yes, and the end of the input for no.
func confirmDownload(ctx context.Context, answers *bufio.Scanner, out io.Writer, question string) (bool, error) {
	for {
		fmt.Fprint(out, question, " [Y/n] ")
		answered := make(chan bool, 1)
		go func() { answered <- answers.Scan() }()
		select {
		case <-ctx.Done():
			fmt.Fprintln(out)
			return false, context.Cause(ctx)
		case ok := <-answered:
			if !ok {
				fmt.Fprintln(out)
				return false, answers.Err()
			}
		}
		switch strings.ToLower(strings.TrimSpace(answers.Text())) {
		case "", "y", "yes":
			return true, nil
		case "n", "no":
			return false, nil
		}
	}
}

func showParts(t *output.Table, parts []setup.Status) {
	changed := false
	t.Row("PART", "STATE", "VERSION", "NOTE")
	for _, s := range parts {
		state := "absent"
		if s.Changed {
			state = "new"
			changed = true
		} else if s.Ready {
			state = "ready"
		}
		t.Row(s.Part, state, s.Version, s.Note)
	}
	if changed {
		t.Row()
		t.Row("Restart Skerry if it is running on this host. `skerry doctor` tries a sandbox.")
	}
}
