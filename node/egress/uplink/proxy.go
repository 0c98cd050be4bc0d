package uplink

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	"golang.org/x/net/proxy"
)

const maxProxyHead = 16 << 10

// ParseProxy reads the operator's proxy. Its error leaves out the password.
func ParseProxy(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	isKnown := err == nil && (u.Scheme == "http" || u.Scheme == "socks5")
	if !isKnown || u.Hostname() == "" || u.Port() == "" {
		return nil, errors.New(
			"a proxy is http://HOST:PORT or socks5://HOST:PORT, with USER:PASSWORD@ before HOST if it needs them")
	}
	return u, nil
}

// Dial connects to HOST:PORT, through the operator's proxy if there is one.
func (u *Uplink) Dial(ctx context.Context, address string) (net.Conn, error) {
	if u.Proxy == nil {
		return u.DialDirect(ctx, address)
	}
	conn, err := u.DialProxy(ctx)
	if err != nil {
		return nil, err
	}
	user := u.Proxy.User.Username()
	password, _ := u.Proxy.User.Password()
	greet := httpConnect
	if u.Proxy.Scheme == "socks5" {
		greet = SOCKS
	}
	if err := greet(ctx, conn, address, user, password); err != nil {
		conn.Close()
		return nil, fmt.Errorf("the host's proxy: %w", err)
	}
	return conn, nil
}

// DialProxy connects to the operator's proxy itself.
func (u *Uplink) DialProxy(ctx context.Context) (net.Conn, error) {
	conn, err := u.DialDirect(ctx, u.Proxy.Host)
	if err != nil {
		return nil, fmt.Errorf("the host's proxy: %w", Cause(err))
	}
	return conn, nil
}

// Cause leaves out the addresses that package net puts in an error. Some are the operator's.
func Cause(err error) error {
	for {
		switch inner := err.(type) { //nolint:errorlint // other wrappers are ours, and say more
		case *net.OpError:
			err = inner.Err
		case *net.DNSError:
			return errors.New("its name did not resolve")
		default:
			return err
		}
	}
}

// SOCKS asks the SOCKS5 proxy at the other end of conn to connect it to HOST:PORT.
func SOCKS(ctx context.Context, conn net.Conn, address, user, password string) error {
	var auth *proxy.Auth
	if user != "" {
		auth = &proxy.Auth{User: user, Password: password}
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	dialer, err := proxy.SOCKS5("tcp", "proxy:1", auth, dialled{conn})
	if err == nil {
		_, err = dialer.(proxy.ContextDialer).DialContext(ctx, "tcp", address)
	}
	return Cause(err)
}

type dialled struct{ conn net.Conn }

func (d dialled) Dial(string, string) (net.Conn, error) { return d.conn, nil }

func httpConnect(ctx context.Context, conn net.Conn, address, user, password string) error {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	defer stop()
	req := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{}}
	if user != "" {
		req.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user+":"+password)))
	}
	if err := req.Write(conn); err != nil {
		return Cause(err)
	}
	// A byte at a time, since what follows the head is the server's.
	var head []byte
	var next [1]byte
	for !bytes.HasSuffix(head, []byte("\n\r\n")) && !bytes.HasSuffix(head, []byte("\n\n")) {
		if _, err := io.ReadFull(conn, next[:]); err != nil {
			return Cause(err)
		}
		if len(head) >= maxProxyHead {
			return errors.New("its answer is too long")
		}
		head = append(head, next[0])
	}
	resp, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(head)), req)
	if err != nil {
		return errors.New("its answer is not HTTP")
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %d", resp.StatusCode)
	}
	return nil
}
