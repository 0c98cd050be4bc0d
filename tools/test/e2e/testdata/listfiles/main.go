// Command listfiles describes each file under a directory, as a JSON object with the files' names
// for keys. It leaves out what is mounted there, and all times.
package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

func main() {
	root := os.Args[1]
	var top syscall.Stat_t
	if err := syscall.Stat(root, &top); err != nil {
		log.Fatal(err)
	}
	files := map[string]string{}
	err := filepath.Walk(root, func(name string, info fs.FileInfo, err error) error {
		if err != nil || name == root {
			return err
		}
		stat := info.Sys().(*syscall.Stat_t)
		if info.IsDir() && stat.Dev != top.Dev {
			return fs.SkipDir
		}
		contents, err := describe(name, info)
		inside := filepath.Join("/", strings.TrimPrefix(name, root))
		files[inside] = fmt.Sprintf("%s %d:%d %s", info.Mode(), stat.Uid, stat.Gid, contents)
		return err
	})
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(files)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func describe(name string, info fs.FileInfo) (string, error) {
	if info.Mode().Type() == fs.ModeSymlink {
		return os.Readlink(name)
	}
	if !info.Mode().IsRegular() {
		return "", nil
	}
	f, err := os.Open(name)
	if err != nil {
		return "", err
	}
	defer f.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, f)
	capabilities := make([]byte, 64)
	n, _ := syscall.Getxattr(name, "security.capability", capabilities) // most have none
	return fmt.Sprintf("%d bytes %x %x", info.Size(), sum.Sum(nil)[:16], capabilities[:max(n, 0)]), err
}
