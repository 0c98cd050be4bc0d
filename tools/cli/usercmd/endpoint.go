package usercmd

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"skerry.dev/skerry/tools/cli/cmdline"
	"skerry.dev/skerry/tools/cli/endpoints"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/remote"
)

// shownEndpoint leaves out the keys.
type shownEndpoint struct {
	Name        string `json:"name"`
	URL         string `json:"url"`
	Current     bool   `json:"current"`
	HasAPIKey   bool   `json:"hasApiKey"`
	HasAdminKey bool   `json:"hasAdminKey"`
}

func endpointCommand() *cobra.Command {
	list := &cobra.Command{Use: "list", Short: "List the saved endpoints"}
	cmd := cmdline.Parent("endpoint", "Save deployments, and choose among them", addEndpointCommand(),
		editEndpointCommand("use NAME", "Make an endpoint the one that commands call", (*endpoints.Saved).Use),
		editEndpointCommand("remove NAME", "Forget an endpoint and its keys", (*endpoints.Saved).Remove),
		endpointReport(list, func(context.Context, []string) (*endpoints.Saved, error) { return endpoints.Load() }))
	cmd.Long = "A command takes its URL and its keys from the first of: --endpoint, $" + endpoints.NameVariable + ",\n" +
		"the variables of DIR/env if $" + endpoints.URLVariable + " is set, and the saved endpoint that is in use."
	return cmd
}

func addEndpointCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "add NAME [URL]",
		Short: "Save a deployment's URL and keys",
		Args:  cobra.RangeArgs(1, 2),
		Long: "Save a deployment's URL and keys. With no URL, they are those of the variables of DIR/env.\n" +
			"With one, it asks for the API key and the admin key, or reads them as two lines of stdin. Either may be empty.",
	}
	replace := cmd.Flags().Bool("replace", false, "replace the endpoint of that name")
	return endpointReport(cmd, func(ctx context.Context, args []string) (*endpoints.Saved, error) {
		endpoint, err := readEndpoint(ctx, cmd.ErrOrStderr(), args)
		if err != nil {
			return nil, err
		}
		return endpoints.Update(func(s *endpoints.Saved) error { return s.Add(endpoint, *replace) })
	})
}

func editEndpointCommand(use, short string, change func(*endpoints.Saved, string) error) *cobra.Command {
	cmd := &cobra.Command{
		Use:               use,
		Short:             short,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: remote.CompleteEndpoints,
	}
	return endpointReport(cmd, func(_ context.Context, args []string) (*endpoints.Saved, error) {
		return endpoints.Update(func(s *endpoints.Saved) error { return change(s, args[0]) })
	})
}

// endpointReport shows the endpoints as a command leaves them.
func endpointReport(cmd *cobra.Command, run func(context.Context, []string) (*endpoints.Saved, error)) *cobra.Command {
	call := func(ctx context.Context, args []string) ([]shownEndpoint, error) {
		saved, err := run(ctx, args)
		if err != nil {
			return nil, err
		}
		shown := []shownEndpoint{}
		for _, e := range saved.Endpoints {
			shown = append(shown, shownEndpoint{
				Name:        e.Name,
				URL:         e.URL,
				Current:     e.Name == saved.Current,
				HasAPIKey:   e.APIKey != "",
				HasAdminKey: e.AdminKey != "",
			})
		}
		for _, variable := range []string{endpoints.NameVariable, endpoints.URLVariable} {
			if os.Getenv(variable) != "" && saved.Current != "" {
				fmt.Fprintf(cmd.ErrOrStderr(), "In this shell, $%s is set, and goes before the endpoint that is in use.\n",
					variable)
				break
			}
		}
		return shown, nil
	}
	show := func(t *output.Table, list []shownEndpoint) {
		t.Row("ENDPOINT", "IN USE", "URL", "API KEY", "ADMIN KEY")
		for _, e := range list {
			t.Row(e.Name, e.Current, e.URL, e.HasAPIKey, e.HasAdminKey)
		}
	}
	return output.Report(cmd, call, show)
}

// readEndpoint takes no keys as arguments, which other users can see.
func readEndpoint(ctx context.Context, prompts io.Writer, args []string) (e endpoints.Endpoint, err error) {
	if len(args) > 1 {
		e.URL = args[1]
	} else {
		e = endpoints.FromVariables()
		if e.URL == "" {
			return e, errors.New("give the endpoint's URL, or run `. DIR/env` first")
		}
	}
	if err := (*cmdline.URLFlag)(&e.URL).Set(e.URL); err != nil {
		return e, fmt.Errorf("the URL: %w", err)
	}
	e.Name = args[0]
	if len(args) > 1 {
		e.APIKey, e.AdminKey, err = readKeys(ctx, prompts)
	}
	return e, err
}

func readKeys(ctx context.Context, prompts io.Writer) (apiKey, adminKey string, _ error) {
	lines := bufio.NewScanner(os.Stdin)
	read := func(string) ([]byte, error) {
		lines.Scan()
		return lines.Bytes(), lines.Err()
	}
	stdin := int(os.Stdin.Fd())
	if state, err := term.GetState(stdin); err == nil {
		defer func() { _ = term.Restore(stdin, state) }() // after Ctrl-C, the echo is still off
		read = func(prompt string) ([]byte, error) {
			fmt.Fprint(prompts, prompt)
			defer fmt.Fprintln(prompts)
			return term.ReadPassword(stdin)
		}
	}
	var keys [2]string
	done := make(chan error, 1)
	go func() {
		for i, prompt := range []string{"API key: ", "Admin key, if you have one: "} {
			key, err := read(prompt)
			keys[i] = strings.TrimSpace(string(key))
			if err != nil {
				done <- fmt.Errorf("reading a key: %w", err)
				return
			}
		}
		done <- nil
	}()
	select {
	case err := <-done:
		return keys[0], keys[1], err
	case <-ctx.Done():
		return "", "", ctx.Err()
	}
}
