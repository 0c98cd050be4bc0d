package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
)

// A tally passes on the verbose output of Go tests, and counts their results.
type tally struct {
	out                     io.Writer
	line                    []byte
	passed, failed, skipped int
}

func (t *tally) Write(p []byte) (int, error) {
	for _, b := range p {
		if b != '\n' {
			if len(t.line) < 80 {
				t.line = append(t.line, b)
			}
			continue
		}
		verdict, _, _ := bytes.Cut(bytes.TrimSpace(t.line), []byte(":"))
		switch string(verdict) {
		case "--- PASS":
			t.passed++
		case "--- FAIL":
			t.failed++
		case "--- SKIP":
			t.skipped++
		}
		t.line = t.line[:0]
	}
	return t.out.Write(p)
}

func (t *tally) String() string {
	return fmt.Sprintf("%d tests and subtests passed, %d failed, %d skipped", t.passed, t.failed, t.skipped)
}

func (t *tally) check() error {
	if t.passed == 0 || t.failed+t.skipped > 0 {
		return errors.New("not every test passed")
	}
	return nil
}
