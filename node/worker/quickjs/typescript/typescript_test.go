package typescript

import (
	"errors"
	"strings"
	"testing"
)

func never() bool { return false }

func TestChildThatHasEndedIsReplaced(t *testing.T) {
	c := NewCompiler()
	defer c.Close()
	for range 2 {
		result, err := c.Transpile("let n: number", "cell-1.ts", never)
		if err != nil || result.Code != "let n;\n" {
			t.Fatalf("%+v, %v", result, err)
		}
		kept := <-c.idle
		if err := kept.command.Process.Kill(); err != nil {
			t.Fatal(err)
		}
		c.idle <- kept
	}
}

func TestSlowCompileIsStopped(t *testing.T) {
	c := NewCompiler()
	defer c.Close()
	slow := strings.Repeat("f((a: A) => a);\n", 100_000)
	if _, err := c.Transpile(slow, "cell-1.ts", func() bool { return true }); !errors.Is(err, ErrStopped) {
		t.Errorf("the error is %v", err)
	}
	if len(c.idle) > 0 {
		t.Error("the child that was busy is kept")
	}
}
