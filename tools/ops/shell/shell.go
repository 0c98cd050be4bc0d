// Package shell runs scripts through a guest daemon that is reached directly,
// with no gateway or node between.
package shell

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"skerry.dev/skerry/node/link"
	"skerry.dev/skerry/proto/e2b/processpb"
)

// URL stands for the guest in requests.
const URL = "http://guest"

// A DialFunc connects to a guest daemon's port.
type DialFunc = func(context.Context) (net.Conn, error)

// NewClient returns a client of the daemon that dial reaches.
func NewClient(dial DialFunc) (client *http.Client, disconnect func()) {
	dialer := link.NewDialer(dial)
	transport := &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return dialer.DialContext(ctx) },
	}
	return &http.Client{Transport: transport}, func() { dialer.Close() }
}

// Connect is NewClient, but returns once the daemon answers.
func Connect(ctx context.Context, dial DialFunc) (client *http.Client, disconnect func(), err error) {
	client, disconnect = NewClient(dial)
	for pause := time.Millisecond; ; pause = min(2*pause, 20*time.Millisecond) {
		attempt, cancel := context.WithTimeout(ctx, 5*time.Second)
		_, err := processpb.NewProcessClient(client, URL).List(attempt, &processpb.ListRequest{})
		cancel()
		if err == nil {
			return client, disconnect, nil
		}
		if ctx.Err() != nil {
			disconnect()
			return nil, nil, fmt.Errorf("the guest daemon did not answer: %w (%w)", context.Cause(ctx), err)
		}
		time.Sleep(pause)
	}
}

// Run runs a command, and writes both its streams to out. An exit code other
// than 0 is an error.
func Run(ctx context.Context, client *http.Client, out io.Writer, command string, args ...string) error {
	request := &processpb.StartRequest{Process: &processpb.Config{Cmd: command, Args: args}}
	stream, err := processpb.NewProcessClient(client, URL).Start(ctx, request)
	if err != nil {
		return err
	}
	defer stream.Close()
	var end *processpb.Event_End
	for stream.Receive() {
		event := stream.Msg().GetEvent()
		if _, err := out.Write(append(event.GetData().GetStdout(), event.GetData().GetStderr()...)); err != nil {
			return err
		}
		end = event.GetEnd()
	}
	if stream.Err() != nil || end == nil {
		return errors.Join(errors.New("the command was cut off"), stream.Err())
	}
	if end.ExitCode != 0 {
		return fmt.Errorf("exit code %d: %s", end.ExitCode, end.GetError())
	}
	return nil
}

// Evaluate returns the value of a Python cell, or its exception as an error.
func Evaluate(ctx context.Context, client *http.Client, code string) (value string, _ error) {
	body, _ := json.Marshal(map[string]string{"code": code}) // strings cannot fail
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, URL+"/execute", bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	resp, err := client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	lines := json.NewDecoder(resp.Body)
	for {
		var line struct{ Type, Text, Traceback string }
		if err := lines.Decode(&line); err != nil {
			return "", err
		}
		switch line.Type {
		case "error":
			return "", errors.New(line.Traceback)
		case "result":
			value = line.Text
		case "end_of_execution":
			return value, nil
		}
	}
}
