package usercmd

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"time"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/forward"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/remote"
)

// endCheck is how often a forward asks whether its sandbox still exists.
const endCheck = 5 * time.Second

// A forwarded port is a line of the command's output.
type forwarded struct {
	Local netip.AddrPort `json:"local"`
	Port  uint16         `json:"port"`
}

func forwardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "forward ID [LOCAL:]PORT...",
		Short: "Carry local TCP ports to a sandbox's",
		Args:  cobra.MinimumNArgs(2),
		Long: "Listen on local ports, and carry each connection to a port of a sandbox, until Ctrl-C or the\n" +
			"sandbox's end. The port need not be public. A LOCAL of 0 takes any free port. The sandbox does not\n" +
			"time out meanwhile.",
		Example:           "  skerry forward $id 5432 8080:80",
		ValidArgsFunction: completeSandboxes(api.StateRunning),
	}
	var address netip.Addr
	cmd.Flags().TextVar(&address, "address", netip.MustParseAddr("127.0.0.1"),
		"the local `IP` to listen on; whoever can reach it needs no key")
	asJSON := cmd.Flags().Bool("json", false, "print the ports as one line of JSON, once they are open")
	run := remote.WithClient(cmd, func(ctx context.Context, client *skerry.Client, args []string) (struct{}, error) {
		forwards, err := listenAll(address, args[1:])
		for _, f := range forwards {
			defer f.Close()
		}
		if err != nil {
			return struct{}{}, err
		}
		sandbox, release, err := keepInUse(ctx, client, args[0])
		if err != nil {
			return struct{}{}, err
		}
		defer release()
		if api.IsIsolate(sandbox.Runtime) { // or only a connection would show it
			return struct{}{}, errors.New(api.NotInIsolate("ports"))
		}
		var opened []forwarded
		for _, f := range forwards {
			f.Start(ctx, sandbox, func(err error) { output.Complain(cmd.ErrOrStderr(), err) })
			opened = append(opened, forwarded{Local: f.Local(), Port: f.Remote})
		}
		if err := showForwarded(cmd, opened, *asJSON); err != nil {
			return struct{}{}, err
		}
		return struct{}{}, awaitEnd(ctx, client, sandbox.SandboxID)
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		_, err := run(cmd.Context(), args)
		return err
	}
	return cmd
}

// listenAll returns those that it has opened, also after an error.
func listenAll(address netip.Addr, args []string) (forwards []*forward.Forward, _ error) {
	if !address.IsValid() {
		return nil, errors.New("--address takes an IP address, such as 0.0.0.0")
	}
	for _, arg := range args {
		ports, err := forward.ParsePorts(arg)
		if err != nil {
			return forwards, err
		}
		f, err := forward.Listen(address, ports)
		if err != nil {
			return forwards, err
		}
		forwards = append(forwards, f)
	}
	return forwards, nil
}

func showForwarded(cmd *cobra.Command, opened []forwarded, asJSON bool) error {
	if asJSON {
		return output.WriteJSON(cmd.OutOrStdout(), opened, "")
	}
	for _, f := range opened {
		if _, err := fmt.Fprintf(cmd.OutOrStdout(), "Forwarding %s to port %d\n", f.Local, f.Port); err != nil {
			return err
		}
	}
	return nil
}

// awaitEnd returns nil when ctx ends, and an error if the sandbox does so first.
func awaitEnd(ctx context.Context, client *skerry.Client, id string) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(endCheck):
		}
		if _, err := client.Get(ctx, id); skerry.StatusOf(err) == http.StatusNotFound {
			return err
		}
	}
}
