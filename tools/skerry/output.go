package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	skerry "skerry.dev/skerry/sdk/go"
)

const adminTimeout = time.Minute

// report gives cmd a --json flag, and makes it show what run returns. A result
// that comes with errShown is shown too, and then fails the command.
func report[T any](cmd *cobra.Command, run func(ctx context.Context, args []string) (T, error), show func(*table, T)) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	if cmd.Args == nil {
		cmd.Args = cobra.NoArgs
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		result, err := run(cmd.Context(), args)
		if _, shown := err.(errShown); err != nil && !shown { //nolint:errorlint // never wrapped
			return err
		}
		var writeErr error
		if *asJSON {
			encoder := json.NewEncoder(cmd.OutOrStdout())
			encoder.SetIndent("", "  ")
			encoder.SetEscapeHTML(false)
			writeErr = encoder.Encode(result)
		} else {
			t := &table{tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)}
			show(t, result)
			writeErr = t.Flush()
		}
		if writeErr != nil {
			return writeErr
		}
		return err
	}
	return cmd
}

// errShown is a failure that the command's output explains.
type errShown string

func (e errShown) Error() string { return string(e) }

// adminReport is report, for a command that calls the admin API.
func adminReport[T any](cmd *cobra.Command, run func(ctx context.Context, admin *skerry.Client, args []string) (T, error), show func(*table, T)) *cobra.Command {
	return clientReport(cmd, "SKERRY_ADMIN_KEY", run, show)
}

// clientReport is report, for a command that calls the gateway with the key in a variable.
func clientReport[T any](cmd *cobra.Command, keyVariable string, run func(context.Context, *skerry.Client, []string) (T, error), show func(*table, T)) *cobra.Command {
	return report(cmd, func(ctx context.Context, args []string) (result T, err error) {
		client, err := clientFromEnv(keyVariable)
		if err != nil {
			return result, err
		}
		defer client.Close()
		ctx, cancel := context.WithTimeout(ctx, adminTimeout)
		defer cancel()
		return run(ctx, client, args)
	}, show)
}

func clientFromEnv(keyVariable string) (*skerry.Client, error) {
	for _, name := range []string{"E2B_API_URL", keyVariable} {
		if os.Getenv(name) == "" {
			return nil, fmt.Errorf("%s is not set; run `. DIR/env`, with the DIR of skerry dev or skerry serve", name)
		}
	}
	return skerry.New(os.Getenv("E2B_API_URL"), os.Getenv(keyVariable)), nil
}

type table struct{ *tabwriter.Writer }

// row writes one line. Text that could steer a terminal, or the columns, is quoted.
func (t *table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = fmt.Sprint(cell)
		if strings.ContainsFunc(texts[i], func(r rune) bool { return !unicode.IsPrint(r) }) {
			texts[i] = strconv.Quote(texts[i])
		}
	}
	_, _ = io.WriteString(t, strings.Join(texts, "\t")+"\n") // Flush reports it
}
