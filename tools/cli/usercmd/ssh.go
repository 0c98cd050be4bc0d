package usercmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/cmdline"
	"skerry.dev/skerry/tools/cli/endpoints"
	"skerry.dev/skerry/tools/cli/openssh"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/remote"
	"skerry.dev/skerry/tools/cli/sshserver"
)

// exitSSHFailed is ssh's own code for a failure that is not the command's.
const exitSSHFailed = 255

const sshProxyName = "ssh-proxy"

func sshCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ssh [SSH OPTION...] [USER@]ID [COMMAND...]",
		Short: "Open a shell or run a command in a sandbox, with OpenSSH",
		Long: "Run OpenSSH's ssh against a sandbox, which needs no sshd and no open port. It takes ssh's options,\n" +
			"such as -t, -L and -D, and leaves ~/.ssh alone. The sandbox does not time out meanwhile.\n" +
			"For scp, sftp and editors, see `skerry ssh-config`.",
		Example: "  skerry ssh $id\n" +
			"  skerry ssh root@$id apt-get update\n" +
			"  rsync -a -e 'skerry ssh' ./project $id:",
		DisableFlagParsing: true,
		ValidArgsFunction:  completeSandboxes(api.StateRunning),
	}
	var in openssh.Invocation
	connect := remote.WithClient(cmd, func(ctx context.Context, client *skerry.Client, _ []string) (struct{}, error) {
		// The proxy would find a failure too, but ssh would add its own complaints to that.
		sandbox, err := client.Use(ctx, strings.TrimSuffix(in.Host, openssh.Suffix), defaultLife)
		if err != nil {
			return struct{}{}, err
		}
		proxy, _, err := sshProxy(cmd)
		if err != nil {
			return struct{}{}, err
		}
		return struct{}{}, openssh.Run(proxy.Args(in, sandbox.SandboxID))
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		in, err = openssh.Parse(args, func(name string) bool {
			flag := cmd.Flags().Lookup(name)
			return flag != nil && flag.NoOptDefVal == ""
		})
		err = errors.Join(cmd.Flags().Parse(in.Flags), err)
		if cmd.Flags().Changed("help") {
			return cmd.Help()
		}
		if err == nil {
			_, err = connect(cmd.Context(), nil)
		}
		if err == nil || errors.As(err, new(cmdline.ExitCode)) {
			return err
		}
		output.Complain(cmd.ErrOrStderr(), err)
		return cmdline.ExitCode(exitSSHFailed)
	}
	return cmd
}

// sshProxy returns the command line that leads to the same endpoint as cmd, and whether that is a
// saved one. Otherwise it needs this process's variables.
func sshProxy(cmd *cobra.Command) (_ openssh.Proxy, isSaved bool, _ error) {
	program, err := os.Executable()
	if err != nil {
		return nil, false, err
	}
	endpoint, err := remote.Endpoint(cmd)
	if err != nil {
		return nil, false, err
	}
	if endpoint.Name == "" {
		return openssh.Proxy{program, sshProxyName, "--"}, false, nil
	}
	return openssh.Proxy{program, sshProxyName, "--endpoint", endpoint.Name, "--"}, true, nil
}

func sshConfigCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ssh-config [ID...]",
		Short: "Print the ssh_config that lets ssh, scp, sftp and editors reach sandboxes",
		Long: "Print a block of ssh_config, with which any sandbox is the host ID" + openssh.Suffix + ". If sandboxes are\n" +
			"named, the block is for those alone, and editors list them. It has no key, and no file is changed.",
		Example: "  skerry ssh-config >> ~/.ssh/config\n" +
			"  scp report.csv $id" + openssh.Suffix + ":\n" +
			"  code --remote ssh-remote+$id" + openssh.Suffix + " /home/user",
		ValidArgsFunction: completeManySandboxes,
	}
	remote.AddEndpointFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, sandboxes []string) error {
		proxy, isSaved, err := sshProxy(cmd)
		if err != nil {
			return err
		}
		config, err := proxy.Config(sandboxes)
		if err != nil {
			return err
		}
		if !isSaved {
			config = fmt.Sprintf("# This needs $%s and $%s. For an editor that lacks them, save them with\n"+
				"# `skerry endpoint add NAME`, and use `skerry ssh-config --endpoint NAME`.\n",
				endpoints.URLVariable, endpoints.APIKeyVariable) + config
		}
		_, err = fmt.Fprint(cmd.OutOrStdout(), "\n", config) // the file that it is added to may lack its last line end
		return err
	}
	return cmd
}

func sshProxyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   sshProxyName + " ID",
		Short: "Serve SSH for a sandbox on stdin and stdout, as a ProxyCommand",
		Args:  cobra.ExactArgs(1),
	}
	serve := remote.WithClient(cmd, func(ctx context.Context, client *skerry.Client, args []string) (struct{}, error) {
		_, key, err := remote.Key(cmd, endpoints.APIKeyVariable)
		if err != nil {
			return struct{}{}, err
		}
		sandbox, release, err := keepInUse(ctx, client, strings.TrimSuffix(args[0], openssh.Suffix))
		if err != nil {
			return struct{}{}, err
		}
		defer release()
		warn := func(err error) { output.Complain(cmd.ErrOrStderr(), err) }
		server := sshserver.Server{Sandbox: sandbox, Secret: key, Warn: warn}
		return struct{}{}, server.Serve(ctx, sshserver.Pipes(os.Stdin, os.Stdout))
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		_, err := serve(cmd.Context(), args)
		if cmd.Context().Err() != nil { // ssh sends SIGHUP as it leaves
			return nil
		}
		return err
	}
	return cmd
}
