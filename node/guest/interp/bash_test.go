package interp

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestBashState(t *testing.T) {
	f := newFixtureFor(t, "bash")
	for _, c := range []struct{ code, stdout string }{
		{"x=1; declare -A map=([k]=v)\ngreet() {\n  echo \"hi $1\"\n}\nmkdir sub && cd sub", ""},
		{"greet é$x${map[k]}!; pwd # comment", "hi é1v!\n" + f.home + "/sub\n"},
		{"cat <<EOF\n\t$x }\nEOF", "\t1 }\n"},
		{"cat; read line || echo empty", "empty\n"},
		{"sleep 600 &", ""},
		{"kill $!; wait $! 2>/dev/null; echo $?", "143\n"},
		{"exec >log 2>&1 3>three; PS1=prompt PROMPT_COMMAND='echo prompt'", ""},
		{"echo back; echo 3 >&3; cat three", "back\n3\n"},
		{"", ""},
		{"# nothing", ""},
		{"long=" + strings.Repeat("x", 1<<20) + "; echo ${#long}", fmt.Sprintln(1 << 20)},
	} {
		f.expectOutput(c.code, c.stdout)
	}
	const unsetAll = "unset $(compgen -v) 2>/dev/null; unset -f $(compgen -A function) 2>/dev/null; echo no >&2"
	if got := f.expect(unsetAll, ""); got.stderr != "no\n" || got.count != 12 {
		t.Errorf("got %+v", got)
	}
}

func TestBashErrors(t *testing.T) {
	f := newFixtureFor(t, "bash")
	f.expectOutput("kept=1; false; true", "")
	for _, c := range []struct{ code, status, stderr string }{
		{"(exit 3)", "3", ""},
		{"nosuch", "127", "command not found"},
		{"echo no\nif then", "2", "syntax error"},
		{"echo 'no", "2", "EOF"},
		{"return 4\necho no", "4", ""},
		{": ${unset:?is needed}\necho no", "1", "is needed"},
		{"set -euo pipefail\nf() { (exit 5) | cat; echo no; }\nf\necho no", "5", ""},
		{"echo $unset\necho no", "1", "unbound"},
	} {
		got := f.expectError(c.code, "ExitStatus", "")
		if got.err.Value != c.status || got.stdout != "" || !strings.Contains(got.stderr, c.stderr) {
			t.Errorf("%s: %+v", c.code, got)
		}
	}
	f.expectOutput("false; echo $kept", "1\n")
	if got := f.expectError("echo bye; exit 7", "StateLost", "status 7"); got.stdout != "bye\n" || got.stderr != "" {
		t.Errorf("got %+v", got)
	}
	f.expectOutput("echo $kept", "\n")
}

func TestBashEnvironment(t *testing.T) {
	f := newFixtureFor(t, "bash")
	const show, odd = `sh -c 'printf %s "$A,$B,$C"'`, "it's \"$(x)\" \\ !!\né"
	f.SetEnv(map[string]string{"A": "early"})
	f.expectOutput(show, "early,,")
	f.SetEnv(map[string]string{"B": odd, "not-a-name": "x"})
	if got := f.runWithEnv(show+"; export C; false", object{"A": odd, "C": "call"}); got.stdout != odd+","+odd+",call" {
		t.Errorf("got %+v", got)
	}
	f.expectOutput(show, "early,"+odd+",")
	r := f.send("POST", "/execute", object{"code": "echo; sleep 600", "language": "bash", "env_vars": object{"C": "call"}})
	r.until("stdout")
	r.hangUp()
	f.expectOutput(show, "early,"+odd+",")
	f.call("POST", "/execute", object{"code": "", "language": "bash", "env_vars": object{"a;b": ""}}, 400)

	const draw = "echo $RANDOM $RANDOM $RANDOM"
	// The first sets a known state in a way that is not taken for the user's seed.
	for _, c := range []struct {
		seed string
		kept bool
	}{{"MY_RANDOM=1; printf -v RANDOM 1", false}, {"true;RANDOM=1", true}} {
		same := f.run(c.seed + "; " + draw + "; " + c.seed).stdout
		f.must(f.Reseed(t.Context()))
		if got := f.run(draw).stdout; (got == same) != c.kept {
			t.Errorf("after %s and a reseed it drew %q, and before %q", c.seed, got, same)
		}
	}
}

func TestBashInterrupts(t *testing.T) {
	f := newFixtureFor(t, "bash", func(c *Config) { c.InterruptGrace = 10 * time.Second })
	f.expectOutput("env --default-signal sleep 600 & job=$!", "")
	for _, code := range []string{
		"echo; sleep 600",
		"f() { echo; for ((i = 0; i < 10**12; i++)); do :; done; }; for n in 1 2; do f; done",
		"(echo; sleep 600) | cat",
		"echo; sleep 600 & wait $!",
		`for n in 1 2; do sh -c 'trap "exit 0" INT; echo; sleep 600'; done`,
		`sh -c 'trap "" INT; echo; sleep 600'`,
		"set -e; echo; sleep 600",
	} {
		f.abandon(code + "\nreached=1")
		f.expectOutput(`kill -0 $job && echo "$reached"`, "\n")
	}

	// The interrupt lands before, within or just after its cell.
	for i := range 150 {
		f.interruptAfter(time.Duration(i)*5*time.Microsecond, []string{":", "echo 1", "/bin/true"}[i%3])
		f.expectOutput("echo $((++count))", fmt.Sprintln(i+1))
	}
}
