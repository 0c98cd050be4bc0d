package main

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/gateway"
	"skerry.dev/skerry/region/identity"
	"skerry.dev/skerry/tools/mcptools"
)

const defaultListen = "127.0.0.1:3000"

// gatewayConfig is a gateway's, before its sockets are open.
type gatewayConfig struct {
	gateway.Config
	listen string
}

// gatewayFlags mean the same to gateway and to serve.
func gatewayFlags(cmd *cobra.Command, cfg *gatewayConfig) {
	cmd.Flags().StringVar(&cfg.listen, "listen", defaultListen, "`HOST:PORT` for clients, or fd:N for an inherited socket")
	publicURLFlag(cmd.Flags(), &cfg.PublicURL)
	locationFlags(cmd, &cfg.GeoIP, &cfg.TrustedProxies)
}

// open makes cfg.Config ready for gateway.Run.
func (cfg *gatewayConfig) open() (err error) {
	cfg.MCP = mcptools.NewHandler().Serve
	cfg.Listener, err = listen(cfg.listen)
	return err
}

func gatewayCommand() *cobra.Command {
	var cfg gatewayConfig
	cmd := roleCommand(identity.Gateway, "Run a gateway, the public endpoint",
		func(ctx context.Context, dir string, creds *identity.Credentials, logger *slog.Logger) error {
			cfg.Dir, cfg.Credentials, cfg.Logger = dir, creds, logger
			if err := cfg.open(); err != nil {
				return err
			}
			return gateway.Run(ctx, cfg.Config)
		})
	gatewayFlags(cmd, &cfg)
	cmd.Flags().Var((*membersFlag)(&cfg.Federation), "federation", "the federation's voters, for credentials that were issued by hand")
	cmd.Flags().Var((*pointFlag)(&cfg.Position), "position", "where clients that cannot be located are taken to be")
	cmd.Flags().StringVar(&cfg.DevDir, "dev-dir", "", "set by skerry dev, so that drills find it")
	cmd.Flags().Lookup("dev-dir").Hidden = true
	return cmd
}

func listen(address string) (listener net.Listener, err error) {
	text, inherited := strings.CutPrefix(address, "fd:")
	if fd, notNumber := strconv.ParseUint(text, 10, 16); inherited && notNumber == nil {
		socket := os.NewFile(uintptr(fd), address)
		defer socket.Close()
		listener, err = net.FileListener(socket)
	} else {
		listener, err = net.Listen("tcp", address)
	}
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	return listener, nil
}
