package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"
)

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
			writeErr = writeJSON(cmd.OutOrStdout(), result, "  ")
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

func wantsJSON(cmd *cobra.Command) bool {
	asJSON, _ := cmd.Flags().GetBool("json") // false for a command without the flag
	return asJSON
}

// writeJSON also escapes the control characters that JSON lets pass, since terminals obey them.
func writeJSON(out io.Writer, value any, indent string) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", indent)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := io.WriteString(out, highControls.ReplaceAllStringFunc(text.String(), func(control string) string {
		return fmt.Sprintf(`\u%04x`, []rune(control)[0])
	}))
	return err
}

var highControls = regexp.MustCompile(`[\x{7f}-\x{9f}]`)

// errShown is a failure that the command's output explains.
type errShown string

func (e errShown) Error() string { return string(e) }

type table struct{ *tabwriter.Writer }

// row writes one line.
func (t *table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = oneLine(fmt.Sprint(cell))
	}
	_, _ = io.WriteString(t, strings.Join(texts, "\t")+"\n") // Flush reports it
}

// oneLine quotes text that could steer a terminal, or the columns.
func oneLine(text string) string {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

// printable escapes what could steer a terminal, but for line breaks and tabs.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text { // bytes that are not UTF-8 become U+FFFD
		if unicode.IsPrint(r) || r == '\n' || r == '\t' {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
