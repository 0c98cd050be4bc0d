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

// sdkWarmUp is how many first rounds are not counted, since Node.js loads and compiles the SDK in them.
const sdkWarmUp = 10

// A jsSDK is an installation of E2B's JS SDK.
type jsSDK struct {
	dir      string
	env      []string // points it at the deployment
	template string
}

// with runs the SDK for as long as fn takes. The script then removes what its steps have made.
func (s jsSDK) with(ctx context.Context, fn func(sdkProcess) error) error {
	ctx, cancel := context.WithTimeout(ctx, partTimeout)
	defer cancel()
	var stderr bytes.Buffer
	node := exec.CommandContext(ctx, "node", "--eval", sdkScript)
	node.Dir = s.dir
	node.Stderr = &stderr
	// Only these, so that no variable of ours sends it elsewhere.
	node.Env = append([]string{"PATH=" + os.Getenv("PATH"), "TEMPLATE=" + s.template}, s.env...)
	steps, err := node.StdinPipe()
	if err != nil {
		return err
	}
	times, err := node.StdoutPipe()
	if err != nil {
		return err
	}
	if err := node.Start(); err != nil {
		return err
	}
	err = fn(sdkProcess{steps: json.NewEncoder(steps), times: bufio.NewScanner(times)})
	_ = steps.Close() // it may have ended
	if err := errors.Join(err, node.Wait()); err != nil {
		return fmt.Errorf("%w: %.2000s", err, &stderr)
	}
	return nil
}

// An sdkProcess is the running SDK. It takes the steps that sdk.cjs defines.
type sdkProcess struct {
	steps *json.Encoder
	times *bufio.Scanner
}

// time takes a step, and returns how long it took.
func (p sdkProcess) time(step string, argument any) (time.Duration, error) {
	err := p.steps.Encode([]any{step, argument})
	if err != nil || !p.times.Scan() {
		return 0, fmt.Errorf("the SDK has ended, at the step %s", step)
	}
	return time.ParseDuration(p.times.Text() + "ms")
}

// sample takes a step, and adds its time to the named measure.
func (p sdkProcess) sample(taken samples, name, step string, argument any) error {
	took, err := p.time(step, argument)
	if err != nil {
		return err
	}
	taken.add(name, took)
	return nil
}

// do takes a step that is not measured.
func (p sdkProcess) do(step string, argument any) error {
	_, err := p.time(step, argument)
	return err
}
