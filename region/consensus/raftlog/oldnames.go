package raftlog

import "skerry.dev/skerry/proto/directorypb"

// These are the old names of AskIncarnation and NewIncarnation.
var AskEra, Beginning = AskIncarnation, NewIncarnation

// Steer is the old name of ReconcileVoters.
func (l *Log) Steer(want []*directorypb.Member) (string, error) { return l.ReconcileVoters(want) }
