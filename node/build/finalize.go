package build

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"

	"skerry.dev/skerry/node/guest/account"
	"skerry.dev/skerry/node/rootfs"
	"skerry.dev/skerry/proto/buildpb"
)

// useCommands takes those of a recipe, where "" keeps the stage's.
func (s *stage) useCommands(start, ready string) {
	if start != "" {
		s.setStart(start, nil)
	}
	if ready != "" {
		s.settings.ReadyCommand, s.settings.ReadyArgs = ready, nil
	}
}

// setStart also drops the ready command, which was for another.
func (s *stage) setStart(command string, args []string) {
	s.settings.StartCommand, s.settings.StartArgs = command, args
	s.settings.ReadyCommand, s.settings.ReadyArgs = "", nil
}

// finalize makes the last stage a template, whose defaults work whatever its steps have removed.
func (s *stage) finalize(log *log) error {
	user, err := s.makeUser(cmp.Or(s.settings.User, account.Default), s.settings.Group)
	if err != nil {
		return fmt.Errorf("the template's user: %w", err)
	}
	if dir := s.settings.Workdir; dir != "" {
		if rest, isInHome := strings.CutPrefix(dir, "~"); isInHome {
			dir = path.Join(user.Home, rest)
		}
		if err := s.makeDirectory(dir, user); err != nil {
			log.note(levelWarn, "Commands will start in the user's home, since WORKDIR cannot be made: %v", err)
			s.settings.Workdir = ""
		}
	}
	if !s.image.Tree.Exists("/bin/bash") && !s.image.Tree.Exists("/bin/sh") {
		log.note(levelWarn,
			"The image has neither /bin/bash nor /bin/sh, so its sandboxes can serve files, but not run the SDKs' commands")
	}
	return s.writeSettings()
}

func (s *stage) writeSettings() error {
	text, err := protojson.MarshalOptions{Multiline: true}.Marshal(s.settings)
	if err != nil {
		return err
	}
	if len(text) > buildpb.MaxSettingsBytes {
		return fmt.Errorf("the template's variables and commands have more than %d KiB", buildpb.MaxSettingsBytes>>10)
	}
	public := rootfs.Attributes{Permissions: 0o644}
	if err := s.image.Tree.WriteFile(buildpb.SettingsFile, text, public); err != nil || s.settings.Env["PATH"] == "" {
		return err
	}
	return s.image.Tree.WriteFile("/etc/profile.d/00-skerry-path.sh", []byte(restorePath(s.settings.Env)+"\n"), public)
}

// restorePath is for a login shell, since most images' /etc/profile sets PATH anew.
func restorePath(env map[string]string) string {
	if env["PATH"] == "" {
		return ""
	}
	return fmt.Sprintf(`case ":$PATH:" in *:%s:*) ;; *) PATH=%[1]s:$PATH ;; esac; `, quote(env["PATH"]))
}

// quote makes each word plain text to a shell.
func quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}
