package interp

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"skerry.dev/skerry/tools/test/need"
)

func TestR(t *testing.T) {
	need.Micromamba(t)
	prefix := toolchain(t, "r")
	f := newFixtureFor(t, "R", func(c *Config) { c.Env = append(c.Env, "JUPYTER_PATH="+prefix+"/share/jupyter") })
	f.SetEnv(map[string]string{"A": "early"})
	f.expectOutput("x <- 21; cat('é😀\\n')", "é😀\n")
	got := f.run("message('note'); x * 2")
	if got.count != 2 || got.stderr == "" || len(got.results) != 1 || got.results[0]["text"] != "[1] 42" {
		t.Errorf("value: %+v", got)
	}
	got = f.run("data.frame(a = 1:2)")
	if len(got.results) != 1 || !strings.Contains(fmt.Sprint(got.results[0]["html"]), "<table") {
		t.Errorf("table: %+v", got)
	}
	if got := f.run("plot(1:3)"); countPNGs(got) != 1 {
		t.Errorf("plot: %+v", got)
	}
	got = f.expectError("f <- function() stop('no good'); f()", "ERROR", "no good")
	if !strings.Contains(got.err.Traceback, "f()") {
		t.Errorf("traceback: %q", got.err.Traceback)
	}
	f.expectOutput("system('echo child')", "child\n")
	f.expectOutput("cat(nchar(readline()))", "0")

	f.expectLate(lateCase{"system('(sleep 0.3; echo late) &')", "late\n", ""})
	f.expectNextCellGets("system('("+lateScript+") &')", "invisible(1)")

	const show, odd = "cat(Sys.getenv(c('A', 'B', 'C'), '-'))", "\"'\\\né"
	f.SetEnv(map[string]string{"B": "late"})
	if got := f.runWithEnv(show+"; stop()", object{"A": odd, "C": ""}); got.stdout != odd+" late " {
		t.Errorf("variables: %+v", got)
	}
	f.expectOutput(show, "early late -")

	for _, c := range []struct{ code, same string }{{"runif(1)", "FALSE"}, {"set.seed(1)", "TRUE"}} {
		f.run(c.code + "; saved <- .Random.seed")
		f.must(f.Reseed(t.Context()))
		f.expectOutput("cat(identical(saved, .Random.seed))", c.same)
	}

	for _, code := range []string{"Sys.sleep(600)", "for (i in 1:1e12) i"} {
		f.abandon("cat('begun\\n')\n" + code + "\nx <- 0")
		f.expectOutput("cat(x)", "21")
	}

	// The interrupt comes before its cell, and around its end.
	for i := range 4 {
		sleep := jupyterLeadIn - time.Duration(i)*8*time.Millisecond
		f.interruptAfter(time.Millisecond, fmt.Sprintf("Sys.sleep(%v)", sleep.Seconds()))
		f.expectOutput("cat(x)", "21")
	}

	f.language = "ir" // the kernel's own name
	f.expectError("quit()", "StateLost", "told to exit")
	f.expectOutput("cat(exists('x')); x <- 1", "FALSE")
	f.call("POST", "/contexts/default-r/restart", "", 200)
	f.expectError("stopifnot(!exists('x')); tools::pskill(Sys.getpid(), 9)", "StateLost", "SIGKILL")
}
