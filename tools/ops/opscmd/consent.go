package opscmd

import (
	"bufio"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/tools/cli/output"
)

// A consent asks an operator before anything is lost.
type consent struct {
	cmd         *cobra.Command
	yes, dryRun bool
	answers     *bufio.Reader
}

func newConsent(cmd *cobra.Command) *consent {
	c := &consent{cmd: cmd}
	cmd.Flags().BoolVar(&c.dryRun, "dry-run", false, "say what would be done, and do nothing")
	cmd.Flags().BoolVar(&c.yes, "yes", false, "do not ask for confirmation")
	return c
}

// ask shows what is about to happen, also with --yes, and returns nil if the operator agrees.
func (c *consent) ask(show func(*output.Table), otherwise string) error {
	t := output.NewTable(c.cmd.ErrOrStderr())
	show(t)
	if err := t.Flush(); err != nil || c.yes {
		return err
	}
	if c.answers == nil {
		c.answers = bufio.NewReader(c.cmd.InOrStdin())
	}
	fmt.Fprint(c.cmd.ErrOrStderr(), "To go ahead, type yes: ")
	if strings.EqualFold(readAnswer(c.cmd.Context(), c.answers), "yes") {
		return nil
	}
	return fmt.Errorf("that was not confirmed, and %s; a script can pass --yes", otherwise)
}

// readAnswer returns the next line, or "" if ctx ends first.
func readAnswer(ctx context.Context, in *bufio.Reader) string {
	answers := make(chan string, 1)
	go func() {
		answer, _ := in.ReadString('\n')
		answers <- strings.TrimSpace(answer)
	}()
	select {
	case answer := <-answers:
		return answer
	case <-ctx.Done():
		return ""
	}
}
