package bench

import (
	"bufio"
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"
)

//go:embed sdk.cjs
var sdkScript string

// An sdkProcess is E2B's JS SDK, which takes the steps of sdk.cjs.
type sdkProcess struct {
	steps *json.Encoder
	times *bufio.Scanner
}

// take returns how long a step took.
func (p sdkProcess) take(step string, argument any) (time.Duration, error) {
	err := p.steps.Encode([]any{step, argument})
	if err != nil || !p.times.Scan() {
		return 0, fmt.Errorf("the SDK has ended, at the step %s", step)
	}
	return time.ParseDuration(p.times.Text() + "ms")
}

// do takes a step that is not measured.
func (p sdkProcess) do(step string, argument any) error {
	_, err := p.take(step, argument)
	return err
}

// withSDK runs the SDK for as long as fn takes. It then removes what its steps have made.
func (r *run) withSDK(ctx context.Context, fn func(sdkProcess) error) error {
	ctx, cancel := context.WithTimeout(ctx, stateTimeout)
	defer cancel()
	var stderr bytes.Buffer
	node := exec.CommandContext(ctx, "node", "--eval", sdkScript)
	node.Dir, node.Stderr = r.JSSDK, &stderr
	// Only these, so that no variable of ours sends it elsewhere.
	node.Env = append([]string{"PATH=" + os.Getenv("PATH"), "TEMPLATE=" + r.template.ID}, r.SDKEnv...)
	steps, stepsErr := node.StdinPipe()
	times, timesErr := node.StdoutPipe()
	if err := errors.Join(stepsErr, timesErr); err != nil {
		return err
	}
	if err := node.Start(); err != nil {
		return err
	}
	err := fn(sdkProcess{json.NewEncoder(steps), bufio.NewScanner(times)})
	_ = steps.Close() // it may have ended
	err = errors.Join(err, node.Wait())
	if err != nil {
		return fmt.Errorf("%w: %.2000s", err, &stderr)
	}
	return nil
}
