package usercmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/spf13/cobra"

	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/gitsync"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/terminal"
	"skerry.dev/skerry/tools/cli/work"
)

// workFlags are those of one `skerry work`.
type workFlags struct {
	cmd     *cobra.Command
	sandbox func() skerry.CreateOptions
	rules   ruleFlags
	start   work.Options
	finish  work.FinishOptions

	timeout     time.Duration
	maxResultMB uint32
	forget      bool
	fetch       string
}

func workCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "work [flags] DIR -- COMMAND [ARG...]",
		Short: "Run a command on a copy of a git repository, and get a branch back",
		Long: "Send the git repository that DIR is in to a new sandbox, with its uncommitted changes, and run a\n" +
			"command there, such as a coding agent. What it commits and changes comes back as a new branch. Your\n" +
			"working tree stays as it is. Ignored files stay here, and the sandbox reaches only the hosts that you name.",
		Example: "  skerry work . -- make fmt\n" +
			"  skerry work . --allow-out mirror.example.com --secret openai=api.openai.com -- my-agent",
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
	}
	w := &workFlags{cmd: cmd, sandbox: createFlags(cmd), rules: ruleFlags{}}
	deadlineFlag(cmd, &w.timeout)
	flags := cmd.Flags()
	flags.Lookup("offline").Hidden = true // it is the default
	flags.Lookup("allow-out").Usage = "let it reach these domains and ranges, or '*' for all (default none)"
	flags.Var(secretFlag(w.rules), "secret",
		"add one of your secrets to HTTPS requests to a host, as a bearer token or in HEADER (repeatable)")
	flags.Var(headerFlag(w.rules), "header",
		"set a header on HTTPS requests to a host; ${e2b.secrets.NAME} stands for a secret (repeatable)")
	flags.StringArrayVar(&w.start.Include, "include", nil, "also send the ignored files at this `PATH` (repeatable)")
	flags.BoolVar(&w.start.NoCache, "no-cache", false, "send everything, and keep no snapshot for the next run")
	flags.StringVarP(&w.finish.Branch, "branch", "b", "", "the `NAME` of the new branch (default skerry-work/ and an ID)")
	flags.BoolVar(&w.finish.Mixed, "mixed", false, "give your uncommitted changes no commit of their own")
	flags.BoolVar(&w.finish.Keep, "keep", false, "pause the sandbox at the end, instead of ending it")
	flags.Uint32Var(&w.maxResultMB, "max-result-mb", 2048, "refuse a result that is larger")
	flags.StringVar(&w.fetch, "fetch", "", "run nothing, and bring back the work of the sandbox with this `ID`")
	flags.BoolVar(&w.forget, "forget", false, "run nothing, and delete the snapshots that have this repository")
	cmd.MarkFlagsMutuallyExclusive("fetch", "forget")
	processReport(cmd, w.run)
	flags.SetInterspersed(true) // the command follows --
	return cmd
}

func (w *workFlags) checkArguments(args []string) error {
	runsNothing := w.cmd.Flags().Changed("fetch") || w.forget
	switch {
	case runsNothing && len(args) != 1:
		return errors.New("--fetch and --forget take a directory, and no command")
	case !runsNothing && (w.cmd.ArgsLenAtDash() != 1 || len(args) < 2):
		return errors.New("name a directory, then -- and a command, as in `skerry work . -- make test`")
	case !runsNothing && strings.HasPrefix(args[1], "-"):
		return fmt.Errorf("%.80q is not a program; flags go before --", args[1])
	case w.cmd.Flags().Changed("fetch") && w.fetch == "":
		return errors.New("--fetch needs a sandbox's ID; see `skerry sandbox list`")
	case w.maxResultMB == 0:
		return errors.New("--max-result-mb must be at least 1")
	}
	return nil
}

func (w *workFlags) run(
	ctx context.Context, client *skerry.Client, args []string, stdio skerry.Stdio,
) (outcome, error) {
	if err := w.checkArguments(args); err != nil {
		return outcome{}, err
	}
	project, err := gitsync.Open(ctx, args[0])
	if err == nil && w.cmd.Flags().Changed("branch") {
		err = project.CheckBranch(ctx, w.finish.Branch)
	}
	if err != nil {
		return outcome{}, err
	}
	w.finish.MaxBytes = int64(w.maxResultMB) << 20
	say := workMessages{out: w.cmd.ErrOrStderr(), dir: args[0], endpoint: w.cmd.Flag("endpoint").Value.String()}
	switch {
	case w.forget:
		count, err := work.Forget(ctx, client, project)
		say.forgotten(count)
		return outcome{}, err
	case w.fetch != "":
		run, err := work.Find(ctx, client, project, w.fetch, say.out)
		if err != nil {
			return outcome{}, err
		}
		return w.bringBack(ctx, run, outcome{SandboxID: run.Sandbox.SandboxID}, say)
	}

	run, err := work.Start(ctx, client, project, w.startOptions(), say.out)
	if err != nil {
		return outcome{}, err
	}
	say.started(run, project)
	exit, runErr := w.runCommand(ctx, run, args[1:], stdio)
	// The signal that has ended the command must not end this too. Another Ctrl-C does.
	afterwards, stop := signal.NotifyContext(context.WithoutCancel(ctx), os.Interrupt)
	defer stop()
	o, err := w.bringBack(afterwards, run, outcomeOf(run.Sandbox, exit), say)
	if w.sandbox().Timeline {
		say.timeline(run)
	}
	if errors.Is(runErr, skerry.ErrOutputDropped) { // the command has ended, and its status is known
		output.Complain(say.out, runErr)
		runErr = nil
	}
	if runErr != nil {
		return o, runErr
	}
	return o, err
}

func (w *workFlags) startOptions() work.Options {
	opts := w.start
	opts.Sandbox = w.sandbox()
	w.rules.addTo(&opts.Sandbox.Network.Egress)
	return opts
}

func (w *workFlags) runCommand(
	ctx context.Context, run *work.Run, program []string, stdio skerry.Stdio,
) (skerry.Exit, error) {
	opts := run.Command(program)
	opts.Timeout = w.timeout
	if output.WantsJSON(w.cmd) || !terminal.Present() {
		return run.Sandbox.Exec(ctx, opts, stdio)
	}
	return terminal.Run(ctx, run.Sandbox, opts)
}

// bringBack explains a failure itself, since the user has to hear of it even after an interruption.
func (w *workFlags) bringBack(ctx context.Context, run *work.Run, o outcome, say workMessages) (outcome, error) {
	report, err := run.Finish(ctx, w.finish)
	o.Work = &report
	say.finished(run, report, err)
	if err != nil {
		return o, errors.New("the work was not brought back")
	}
	return o, nil
}
