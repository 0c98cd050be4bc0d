// Package tokens keeps a sandbox's identity tokens fresh in files, where the clouds' SDKs
// expect them.
package tokens

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"skerry.dev/skerry/proto/guestpb"
)

const (
	// A node gives a token with at least five minutes left.
	renewEvery   = time.Minute
	retryEvery   = 2 * time.Second
	fetchTimeout = 5 * time.Second
	maxReply     = 1 << 20

	// errorFile says why the last renewal failed. No token's name starts with a dot.
	errorFile = ".error"
	tempFile  = ".new"
)

// A Keeper does nothing, and has no timer, until it is started. It is safe for concurrent use.
type Keeper struct {
	// Dir is made when it is needed. Node is a HOST:PORT.
	Dir, Node string

	mu      sync.Mutex
	sandbox string      // whose tokens the files have; empty while it is stopped
	timer   *time.Timer // nil until the first start
}

// Start returns once the files are those of a sandbox, or could not be fetched. Those of the
// sandbox that this one was copied from are gone either way.
func (k *Keeper) Start(sandboxID string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.sandbox != sandboxID {
		k.removeAllBut(nil)
	}
	k.sandbox = sandboxID
	if k.timer == nil {
		k.timer = time.AfterFunc(renewEvery, k.Renew)
	}
	k.renew()
}

// Stop removes the files.
func (k *Keeper) Stop() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.sandbox != "" {
		k.sandbox = ""
		k.timer.Stop()
		k.removeAllBut(nil)
	}
}

// Renew fetches the tokens now, unless the keeper is stopped.
func (k *Keeper) Renew() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.sandbox != "" {
		k.renew()
	}
}

func (k *Keeper) renew() {
	err := k.update()
	if err != nil {
		_ = k.write(errorFile, err.Error()+"\n") // there is nowhere else to say it
		k.timer.Reset(retryEvery)
		return
	}
	k.timer.Reset(renewEvery)
}

func (k *Keeper) update() error {
	tokens, err := k.fetch()
	if err != nil {
		return fmt.Errorf("asking the node for identity tokens: %w", err)
	}
	for name, token := range tokens {
		err = errors.Join(err, k.write(name, token))
	}
	k.removeAllBut(tokens)
	return err
}

// fetch uses no http.Client, which would add to every sandbox's memory.
func (k *Keeper) fetch() (tokens map[string]string, _ error) {
	conn, err := net.DialTimeout("tcp", k.Node, fetchTimeout)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(fetchTimeout))
	_, err = fmt.Fprintf(conn, "GET %s HTTP/1.0\r\n%s: 1\r\n\r\n", guestpb.TokensPath, guestpb.TokensHeader)
	if err != nil {
		return nil, err
	}
	resp, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, maxReply)), nil)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		return nil, errors.New(strings.TrimSpace(string(body)))
	}
	err = json.Unmarshal(body, &tokens)
	return tokens, err
}

// write replaces a file at once, so that no reader sees part of a token.
func (k *Keeper) write(name, content string) error {
	if err := os.MkdirAll(k.Dir, 0o755); err != nil {
		return err
	}
	temp := filepath.Join(k.Dir, tempFile)
	if err := os.WriteFile(temp, []byte(content), 0o644); err != nil {
		return err
	}
	return os.Rename(temp, filepath.Join(k.Dir, name))
}

func (k *Keeper) removeAllBut(tokens map[string]string) {
	entries, _ := os.ReadDir(k.Dir) // it may not have been made yet
	for _, entry := range entries {
		if _, ok := tokens[entry.Name()]; !ok {
			_ = os.Remove(filepath.Join(k.Dir, entry.Name()))
		}
	}
}
