//go:build e2e

package e2e

import (
	"bufio"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"github.com/creack/pty"
	"golang.org/x/crypto/ssh"
	"golang.org/x/net/proxy"

	"skerry.dev/skerry/tools/cli/sshserver"
)

func randomText(size int) string {
	data := make([]byte, size)
	rand.Read(data)
	return string(data)
}

func (b box) awaitNone(pattern string) {
	b.w.Helper()
	b.sh("while pgrep -f '^" + pattern + "' >/dev/null; do sleep 0.02; done")
}

func testSSHCommands(w world) {
	b := w.create(options{Env: map[string]string{"OWN": "own"}})
	id := b.SandboxID
	w.equal(w.invoke("", "ssh", "-o", "SetEnv=SENT=sent", id, "echo $USER $PWD $OWN $SENT;", "echo e >&2; exit 9"),
		invocation{9, "user /home/user own sent\n", "e\n"})
	binary := randomText(3 << 20)
	w.equal(w.invoke(binary, "ssh", id, "cat") == invocation{0, binary, ""}, true)
	w.equal(w.invoke("whoami; kill -TERM $$", "ssh", "root@"+id, "-T"), invocation{143, "root\n", ""})
	w.equal(w.invoke("", "ssh", "-l", "nobody", id, "pwd"), invocation{0, "/\n", ""})
	for cause, host := range map[string]string{"does not exist": "eve@" + id, "was not found": "sjcaaaaaaaaaaaaaaaaaaaa"} {
		failed := w.invoke("", "ssh", host, "true")
		w.equal(failed.code, 255)
		w.contains(failed.stderr, cause)
	}

	cmd, stdout := w.begin("ssh", id, "yes")
	w.check(stdout.Close())
	w.equal(w.exitCode(cmd), 141)
	b.awaitNone("yes")

	// Half of an input must not be taken for the whole, and what is meant to outlast a session does.
	cmd = w.prepare("ssh", id, "nohup sleep 601 >/dev/null 2>&1 & until pgrep -fx 'sleep 601'; do :; done; "+
		"cat >part && touch whole")
	_, inErr := cmd.StdinPipe()
	output, err := cmd.StdoutPipe()
	w.check(errors.Join(inErr, err, cmd.Start()))
	_, err = bufio.NewReader(output).ReadString('\n')
	w.check(errors.Join(err, cmd.Process.Kill()))
	w.exitCode(cmd)
	b.awaitNone("/bin/bash -c nohup")
	w.equal(b.sh("pgrep -cf '^sleep 601'; [ -e whole ] || echo unfinished"), "1\nunfinished")

	c := w.openConsole("ssh", id)
	c.enter("", "$ ")
	c.enter("echo $TERM $(stty size)\r", "xterm 30 100")
	w.check(pty.Setsize(c.master, &pty.Winsize{Rows: 40, Cols: 120}))
	c.enter("until [ \"$(stty size)\" != '30 100' ]; do sleep 0.02; done; stty size\r", "40 120")
	c.enter("sh -c 'echo $((6 * 7))th; exec sleep 600'\r", "42th")
	c.enter("\x03", "$ ")
	c.enter("sh -c 'echo $((6 * 8))th; exec sleep 602'\r", "48th")
	w.check(c.cmd.Process.Signal(syscall.SIGHUP))
	c.wantEnd(255)
	b.awaitNone("sleep 602")

	c = w.openConsole("ssh", id)
	c.enter("", "$ ")
	b.pause()
	c.wantEnd(255)
	c.enter("", "paused")
}

func testSSHFiles(w world) {
	b := w.create(options{})
	dir := w.TempDir()
	config := w.putFile(dir, "config", w.skerry("ssh-config"))
	host := b.SandboxID + ".skerry"
	content := randomText(3 << 20)
	tree := filepath.Join(dir, "tree")
	w.check(os.Chmod(w.putFile(tree, "sub/a b", content), 0o750))
	for name, command := range map[string][]string{
		"sftp":  {"scp", "-F", config, "-rp"},
		"scp":   {"scp", "-F", config, "-rpO"},
		"rsync": {"rsync", "-a", "-e", "'" + program + "' ssh"},
	} {
		back := filepath.Join(dir, name)
		w.exec(command[0], append(command[1:], tree+"/", host+":"+name)...)
		w.equal(b.sh("stat -c '%U %a' "+name+"/sub/*"), "user 750")
		w.exec(command[0], append(command[1:], "root@"+host+":/home/user/"+name+"/sub", back+"/")...)
		found, _ := filepath.Glob(back + "/*")
		w.equal(len(found), 1)
		w.equal(w.exec("find", back, "-name", "a b", "-exec", "cat", "{}", ";") == content, true)
	}

	// A shell needs no more than sh, and SFTP nothing at all.
	b.sh("sudo rm /bin/bash")
	w.equal(w.invoke("echo plain", "ssh", b.SandboxID), invocation{0, "plain\n", ""})
	w.skerry("ssh", "root@"+b.SandboxID, "rm /bin/sh")
	batch := w.putFile(dir, "batch", "mkdir new\nrename sftp/sub new/sub\nsymlink sub new/link\nls -l new/link/\n"+
		"-put "+config+" /etc/denied\nls /etc/deni*\n")
	listing, _ := w.command(w.Context(), "sftp", "-F", config, "-b", batch, host).CombinedOutput() // its last line fails
	w.contains(string(listing), "-rwxr-x---", "a b", "Permission denied", "not found")
}

// An editor runs a script on stdin, and reaches the server that this starts through -D or -L.
func testSSHForwarding(w world) {
	b := w.create(options{})
	free, err := net.Listen("tcp", "127.0.0.1:0")
	w.check(errors.Join(err, free.Close()))
	socks := free.Addr().String()
	socket := filepath.Join(os.TempDir(), "skerry-"+b.SandboxID)
	w.Cleanup(func() { os.Remove(socket) })
	config := w.putFile(w.TempDir(), "config", w.skerry("ssh-config", b.SandboxID))
	editor := w.command(w.Context(), "ssh", "-F", config, "-T", "-D", socks, "-L", socket+":localhost:7001",
		b.SandboxID, "bash")
	script, inErr := editor.StdinPipe()
	output, err := editor.StdoutPipe()
	w.check(errors.Join(inErr, err, editor.Start()))
	_, err = io.WriteString(script, serveTCP+"\necho hello\n")
	w.check(err)
	w.wantHello(output)

	local, err := net.Dial("unix", socket)
	w.check(err)
	defer local.Close()
	w.wantHello(local)
	w.wantEcho(local.(*net.UnixConn), 3<<20)
	dialer, err := proxy.SOCKS5("tcp", socks, nil, proxy.Direct)
	w.check(err)
	dynamic, err := dialer.Dial("tcp", "127.0.0.1:7001")
	w.check(err)
	defer dynamic.Close()
	w.wantHello(dynamic)
	w.wantEcho(dynamic.(*net.TCPConn), 100)
	w.check(script.Close())
	w.equal(w.exitCode(editor), 0)

	refused := w.invoke("", "ssh", "-W", "localhost:7003", b.SandboxID)
	w.equal(refused.code, 255)
	w.contains(refused.stderr, "nothing listens")
}

// OpenSSH's client sends no signals, and shows none.
func testSSHSignals(w world) {
	b := w.create(options{})
	cmd := w.prepare("ssh-proxy", b.SandboxID)
	stdin, inErr := cmd.StdinPipe()
	stdout, err := cmd.StdoutPipe()
	w.check(errors.Join(inErr, err, cmd.Start()))
	config := &ssh.ClientConfig{User: sshserver.DefaultUser, HostKeyCallback: ssh.InsecureIgnoreHostKey()}
	conn, channels, requests, err := ssh.NewClientConn(sshserver.Pipes(stdout, stdin), "", config)
	w.check(err)
	session, err := ssh.NewClient(conn, channels, requests).NewSession()
	w.check(err)
	output, err := session.StdoutPipe()
	w.check(errors.Join(err, session.Start("echo hello; exec sleep 600")))
	w.wantHello(output)
	w.check(session.Signal(ssh.SIGUSR1))
	exit, _ := errors.AsType[*ssh.ExitError](session.Wait())
	if exit == nil || exit.Signal() != "USR1" || exit.ExitStatus() != 138 {
		w.Errorf("it ended with %v", exit)
	}
	w.check(stdin.Close())
	w.equal(w.exitCode(cmd), 0)
}
