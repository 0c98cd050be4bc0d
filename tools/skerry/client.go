package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/endpoints"
)

const (
	adminTimeout = time.Minute
	endpointFlag = "endpoint"
)

// adminReport is report, for a command that calls the admin API.
func adminReport[T any](cmd *cobra.Command, run func(ctx context.Context, admin *skerry.Admin, args []string) (T, error), show func(*table, T)) *cobra.Command {
	return clientReport(cmd, endpoints.AdminKeyVariable, func(ctx context.Context, client *skerry.Client, args []string) (T, error) {
		return run(ctx, client.Admin(), args)
	}, show)
}

func withAdmin[T any](cmd *cobra.Command, run func(context.Context, *skerry.Admin, []string) (T, error)) func(context.Context, []string) (T, error) {
	return withClient(cmd, endpoints.AdminKeyVariable, func(ctx context.Context, client *skerry.Client, args []string) (T, error) {
		return run(ctx, client.Admin(), args)
	})
}

// clientReport is report, for a command that calls the gateway with the key that a variable stands for.
func clientReport[T any](cmd *cobra.Command, keyVariable string, run func(context.Context, *skerry.Client, []string) (T, error), show func(*table, T)) *cobra.Command {
	return report(cmd, withClient(cmd, keyVariable, func(ctx context.Context, client *skerry.Client, args []string) (T, error) {
		ctx, cancel := context.WithTimeout(ctx, adminTimeout)
		defer cancel()
		return run(ctx, client, args)
	}), show)
}

// slowReport is clientReport with the API key, and no limit on its time.
func slowReport[T any](cmd *cobra.Command, run func(context.Context, *skerry.Client, []string) (T, error), show func(*table, T)) *cobra.Command {
	return report(cmd, withClient(cmd, endpoints.APIKeyVariable, run), show)
}

func withClient[T any](cmd *cobra.Command, keyVariable string, run func(context.Context, *skerry.Client, []string) (T, error)) func(context.Context, []string) (T, error) {
	addEndpointFlag(cmd)
	return func(ctx context.Context, args []string) (result T, err error) {
		client, err := clientFor(cmd, keyVariable)
		if err != nil {
			return result, err
		}
		defer client.Close()
		return run(ctx, client, args)
	}
}

func addEndpointFlag(cmd *cobra.Command) {
	cmd.Flags().String(endpointFlag, "", "the `NAME` of a saved endpoint; also $"+endpoints.NameVariable)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(endpointFlag, completeEndpoints))
}

// keyFor returns the gateway that a command is to call, and one of its keys.
func keyFor(cmd *cobra.Command, keyVariable string) (url, key string, _ error) {
	name, _ := cmd.Flags().GetString(endpointFlag) // empty for a command without the flag
	endpoint, err := endpoints.Choose(name)
	if err == nil {
		key, err = endpoint.Key(keyVariable)
	}
	return endpoint.URL, key, err
}

func clientFor(cmd *cobra.Command, keyVariable string) (*skerry.Client, error) {
	url, key, err := keyFor(cmd, keyVariable)
	if err != nil {
		return nil, err
	}
	return skerry.New(url, key), nil
}
