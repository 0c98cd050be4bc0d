// Package output prints commands' results as tables or JSON. Text may come from a
// sandbox, so all of it is escaped before it reaches a terminal.
package output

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

// Report gives cmd a --json flag, and makes it show what run returns. A result
// that comes with a ShownError is shown too, and then fails the command.
func Report[T any](
	cmd *cobra.Command, run func(ctx context.Context, args []string) (T, error), show func(*Table, T),
) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	if cmd.Args == nil {
		cmd.Args = cobra.NoArgs
	}
	write := func(result T) error {
		if *asJSON {
			return WriteJSON(cmd.OutOrStdout(), result, "  ")
		}
		t := NewTable(cmd.OutOrStdout())
		show(t, result)
		return t.Flush()
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		result, err := run(cmd.Context(), args)
		if _, shown := err.(ShownError); err != nil && !shown { //nolint:errorlint // never wrapped
			return err
		}
		if writeErr := write(result); writeErr != nil {
			return writeErr
		}
		return err
	}
	return cmd
}

// Nothing is the show of a command that prints its result only with --json.
func Nothing[T any](*Table, T) {}

// WantsJSON reports whether a command was given --json.
func WantsJSON(cmd *cobra.Command) bool {
	asJSON, _ := cmd.Flags().GetBool("json") // false for a command without the flag
	return asJSON
}

// WriteJSON also escapes the control characters that JSON lets pass, since terminals obey them.
func WriteJSON(out io.Writer, value any, indent string) error {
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

// ShownError is a failure that the command's output explains.
type ShownError string

func (e ShownError) Error() string { return string(e) }

// A Table lines up the columns of its rows. Nothing is written before Flush.
type Table struct{ *tabwriter.Writer }

// NewTable returns an empty table.
func NewTable(out io.Writer) *Table { return &Table{tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)} }

// Row writes one line.
func (t *Table) Row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = OneLine(fmt.Sprint(cell))
	}
	_, _ = io.WriteString(t, strings.Join(texts, "\t")+"\n") // Flush reports it
}

// Text writes lines that have no columns.
func (t *Table) Text(text string) {
	_, _ = io.WriteString(t, strings.ReplaceAll(Printable(text), "\t", "    ")) // Flush reports it
}

// OneLine quotes text that could control a terminal, or break the columns.
func OneLine(text string) string {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

// Printable escapes what could control a terminal, but for line breaks and tabs.
func Printable(text string) string {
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

// Complain shows a problem, which may quote a guest.
func Complain(out io.Writer, problem any) {
	fmt.Fprintln(out, "skerry:", Printable(fmt.Sprint(problem)))
}
