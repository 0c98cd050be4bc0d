package usercmd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/cmdline"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/remote"
)

// maxSecretFile is well above what a gateway takes, so that it is the gateway which names the limit.
const maxSecretFile = 64 << 10

func webhooksCommand() *cobra.Command {
	return cmdline.Parent("webhooks", "Have sandboxes' events posted to a URL",
		createWebhookCommand(), listWebhooksCommand(), updateWebhookCommand(), deleteWebhookCommand())
}

func showWebhooks(t *output.Table, webhooks []api.Webhook) {
	t.Row("WEBHOOK", "NAME", "URL", "ENABLED", "EVENTS", "WAITING", "DELIVERED", "DROPPED", "LAST ERROR")
	for _, w := range webhooks {
		events := strings.ReplaceAll(strings.Join(w.Events, ","), api.LifecyclePrefix, "")
		if slices.Equal(w.Events, api.LifecycleTypes()) {
			events = "all"
		}
		status := []any{"-", "-", "-", ""}
		if s := w.Status; s != nil {
			status = []any{s.Waiting, s.Delivered, s.Dropped, s.LastError}
		}
		t.Row(append([]any{w.ID, w.Name, w.URL, w.Enabled, events}, status...)...)
	}
}

func showWebhook(t *output.Table, w api.Webhook) { showWebhooks(t, []api.Webhook{w}) }

// webhookFlags are those that create and update share.
type webhookFlags struct {
	cmd              *cobra.Command
	name, secretFile string
	events           []string
	enabled          bool
}

func addWebhookFlags(cmd *cobra.Command) *webhookFlags {
	f := &webhookFlags{cmd: cmd}
	cmd.Flags().StringVar(&f.name, "name", "", "what lists call it")
	cmd.Flags().StringSliceVar(&f.events, "events", nil, "the `TYPES` of events to post, such as paused,killed, or all")
	cmd.Flags().StringVar(&f.secretFile, "secret-file", "", "a `FILE` with the secret to sign with, or - for stdin")
	cmd.Flags().BoolVar(&f.enabled, "enabled", true, "whether events are posted")
	return f
}

// settings returns those whose flags were given.
func (f *webhookFlags) settings() (settings api.WebhookSettings, _ error) {
	cmdline.IfGiven(f.cmd.Flags(), "name", &settings.Name, &f.name)
	cmdline.IfGiven(f.cmd.Flags(), "enabled", &settings.Enabled, &f.enabled)
	settings.Events = fullEventTypes(f.events)
	if slices.Contains(settings.Events, api.LifecyclePrefix+"all") {
		settings.Events = api.LifecycleTypes()
	}
	if f.cmd.Flags().Changed("events") && len(f.events) == 0 {
		return settings, errors.New("--events needs at least one type; to get none, pass --enabled=false")
	}
	if !f.cmd.Flags().Changed("secret-file") {
		return settings, nil
	}
	secret, err := f.readSecret()
	settings.Secret = &secret
	return settings, err
}

func (f *webhookFlags) readSecret() (string, error) {
	in := f.cmd.InOrStdin()
	if f.secretFile != "-" {
		file, err := os.Open(f.secretFile)
		if err != nil {
			return "", err
		}
		defer file.Close()
		in = file
	}
	data, err := io.ReadAll(io.LimitReader(in, maxSecretFile))
	if err != nil {
		return "", err
	}
	if !utf8.Valid(data) {
		return "", fmt.Errorf("the secret in %s is not UTF-8 text", f.secretFile)
	}
	return strings.TrimSpace(strings.TrimPrefix(string(data), "\uFEFF")), nil
}

// A madeWebhook has its secret if the command has made that up.
type madeWebhook struct {
	api.Webhook
	Secret string `json:"signatureSecret,omitempty"`
}

func createWebhookCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create URL",
		Short: "Post events to a URL",
		Long: "Post events to a URL: all of them, unless --events says which. " +
			"Without --secret-file it makes up a secret, and prints that this once.",
		Args: cobra.ExactArgs(1),
	}
	flags := addWebhookFlags(cmd)
	run := func(ctx context.Context, client *skerry.Client, args []string) (made madeWebhook, _ error) {
		settings, err := flags.settings()
		if err != nil {
			return made, err
		}
		settings.URL = &args[0]
		if settings.Name == nil {
			settings.Name = new(nameFor(args[0]))
		}
		if settings.Events == nil {
			settings.Events = api.LifecycleTypes()
		}
		if settings.Secret == nil {
			made.Secret = rand.Text()
			settings.Secret = &made.Secret
		}
		made.Webhook, err = client.Webhooks.Create(ctx, settings)
		return made, err
	}
	return remote.Report(cmd, run, func(t *output.Table, made madeWebhook) {
		showWebhook(t, made.Webhook)
		if made.Secret != "" {
			t.Row()
			t.Row("Its secret, which is not shown again: " + made.Secret)
		}
	})
}

func nameFor(webhookURL string) string {
	if u, err := url.Parse(webhookURL); err == nil && u.Host != "" {
		return fmt.Sprintf("%.100s", u.Host)
	}
	return "webhook" // the gateway says what is wrong with the URL
}

func listWebhooksCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List webhooks, and how their deliveries are going"}
	run := func(ctx context.Context, client *skerry.Client, _ []string) ([]api.Webhook, error) {
		return client.Webhooks.List(ctx)
	}
	return remote.Report(cmd, run, showWebhooks)
}

func findWebhook(ctx context.Context, client *skerry.Client, idOrName string) (api.Webhook, error) {
	all, err := client.Webhooks.List(ctx)
	if err != nil {
		return api.Webhook{}, err
	}
	found := slices.DeleteFunc(all, func(w api.Webhook) bool {
		return !strings.EqualFold(w.ID, idOrName) && w.Name != idOrName
	})
	if len(found) != 1 {
		return api.Webhook{}, fmt.Errorf("%d webhooks are named %q; take an ID from `skerry webhooks list`",
			len(found), idOrName)
	}
	return found[0], nil
}

func updateWebhookCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "update ID|NAME",
		Short: "Change a webhook, and retry its waiting events now",
		Args:  cobra.ExactArgs(1),
	}
	flags := addWebhookFlags(cmd)
	newURL := cmd.Flags().String("url", "", "where events are posted")
	run := func(ctx context.Context, client *skerry.Client, args []string) (api.Webhook, error) {
		settings, err := flags.settings()
		if err != nil {
			return api.Webhook{}, err
		}
		cmdline.IfGiven(cmd.Flags(), "url", &settings.URL, newURL)
		w, err := findWebhook(ctx, client, args[0])
		if err != nil {
			return w, err
		}
		return client.Webhooks.Update(ctx, w.ID, settings)
	}
	return remote.Report(cmd, run, showWebhook)
}

func deleteWebhookCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete ID|NAME",
		Short: "Delete a webhook, and what it is still waiting for",
		Args:  cobra.ExactArgs(1),
	}
	run := func(ctx context.Context, client *skerry.Client, args []string) (api.Webhook, error) {
		w, err := findWebhook(ctx, client, args[0])
		if err != nil {
			return w, err
		}
		return w, client.Webhooks.Delete(ctx, w.ID)
	}
	return remote.Report(cmd, run, showWebhook)
}
