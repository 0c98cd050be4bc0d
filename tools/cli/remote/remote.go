// Package remote connects a command to the gateway that the user has chosen.
package remote

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/endpoints"
	"skerry.dev/skerry/tools/cli/output"
)

const (
	// callTimeout bounds a command that is not expected to take long.
	callTimeout  = time.Minute
	endpointFlag = "endpoint"
)

// An Action is a command's work. Caller is a *skerry.Client or a *skerry.Admin.
type Action[Caller, T any] = func(ctx context.Context, caller Caller, args []string) (T, error)

// Report is output.Report, for a command that calls the gateway with the API key and takes under a minute.
func Report[T any](cmd *cobra.Command, run Action[*skerry.Client, T], show func(*output.Table, T)) *cobra.Command {
	return SlowReport(cmd, withTimeout(run), show)
}

// SlowReport is Report, with no limit on its time.
func SlowReport[T any](cmd *cobra.Command, run Action[*skerry.Client, T], show func(*output.Table, T)) *cobra.Command {
	return output.Report(cmd, WithClient(cmd, run), show)
}

// AdminReport is Report, with the admin key.
func AdminReport[T any](cmd *cobra.Command, run Action[*skerry.Admin, T], show func(*output.Table, T)) *cobra.Command {
	return SlowAdminReport(cmd, withTimeout(run), show)
}

// SlowAdminReport is AdminReport, with no limit on its time.
func SlowAdminReport[T any](
	cmd *cobra.Command, run Action[*skerry.Admin, T], show func(*output.Table, T),
) *cobra.Command {
	return output.Report(cmd, WithAdmin(cmd, run), show)
}

func withTimeout[Caller, T any](run Action[Caller, T]) Action[Caller, T] {
	return func(ctx context.Context, caller Caller, args []string) (T, error) {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		return run(ctx, caller, args)
	}
}

// WithClient gives cmd the flag --endpoint. The function that it returns calls run with a client that has the API key.
func WithClient[T any](cmd *cobra.Command, run Action[*skerry.Client, T]) func(context.Context, []string) (T, error) {
	return withKey(cmd, endpoints.APIKeyVariable, run)
}

// WithAdmin is WithClient, with the admin key.
func WithAdmin[T any](cmd *cobra.Command, run Action[*skerry.Admin, T]) func(context.Context, []string) (T, error) {
	asAdmin := func(ctx context.Context, client *skerry.Client, args []string) (T, error) {
		return run(ctx, client.Admin(), args)
	}
	return withKey(cmd, endpoints.AdminKeyVariable, asAdmin)
}

func withKey[T any](
	cmd *cobra.Command, keyVariable string, run Action[*skerry.Client, T],
) func(context.Context, []string) (T, error) {
	AddEndpointFlag(cmd)
	return func(ctx context.Context, args []string) (result T, err error) {
		client, err := Client(cmd, keyVariable)
		if err != nil {
			return result, err
		}
		defer client.Close()
		return run(ctx, client, args)
	}
}

// AddEndpointFlag gives cmd the flag --endpoint, which Key and Client heed.
func AddEndpointFlag(cmd *cobra.Command) {
	cmd.Flags().String(endpointFlag, "", "the `NAME` of a saved endpoint; also $"+endpoints.NameVariable)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(endpointFlag, CompleteEndpoints))
}

// CompleteEndpoints offers the names of the saved endpoints.
func CompleteEndpoints(*cobra.Command, []string, string) (names []cobra.Completion, _ cobra.ShellCompDirective) {
	if saved, err := endpoints.Load(); err == nil {
		for _, e := range saved.Endpoints {
			names = append(names, cobra.CompletionWithDesc(e.Name, e.URL))
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// Endpoint returns the one that a command is to call.
func Endpoint(cmd *cobra.Command) (endpoints.Endpoint, error) {
	name, _ := cmd.Flags().GetString(endpointFlag) // empty for a command without the flag
	return endpoints.Choose(name)
}

// Key returns the gateway that a command is to call, and the one of its keys that a variable stands for.
func Key(cmd *cobra.Command, keyVariable string) (url, key string, _ error) {
	endpoint, err := Endpoint(cmd)
	if err != nil {
		return "", "", err
	}
	key, err = endpoint.Key(keyVariable)
	return endpoint.URL, key, err
}

// AdminKey returns the key that opens backups. It also works where there is no gateway to go with it.
func AdminKey(cmd *cobra.Command) (string, error) {
	_, key, err := Key(cmd, endpoints.AdminKeyVariable)
	if err == nil {
		return key, nil
	}
	if cmd.Flags().Changed(endpointFlag) {
		return "", err
	}
	key = strings.TrimSpace(os.Getenv(endpoints.AdminKeyVariable))
	if key == "" {
		return "", fmt.Errorf("set %s to the admin key of the deployment that the backup is of", endpoints.AdminKeyVariable)
	}
	return key, nil
}

// Client returns a client with what Key returns. The caller closes it.
func Client(cmd *cobra.Command, keyVariable string) (*skerry.Client, error) {
	url, key, err := Key(cmd, keyVariable)
	if err != nil {
		return nil, err
	}
	return skerry.New(url, key), nil
}
