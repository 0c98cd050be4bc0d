// Package restore takes backups, and takes a deployment that runs back to one. It is the
// part that needs every Raft group at once, and so is a gateway's.
package restore

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/backuppb"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/region/consensus/backup"
	"skerry.dev/skerry/region/membership/identity"
)

const (
	// leaderWait covers an election. It is also longer than a lease, so a region that is
	// given up on has none left from a federation that is gone.
	leaderWait = 10 * time.Second
	retryPause = 200 * time.Millisecond
)

// A Deployment is the Raft groups that a directory lists.
type Deployment struct {
	Credentials *identity.Credentials
	Directory   *directorypb.Directory
	// Voters are asked if the directory lists none.
	Voters []*directorypb.Member
}

// regions returns their names, in order.
func (d Deployment) regions() []string { return slices.Sorted(maps.Keys(d.Directory.GetRegions())) }

// nameOf takes a region's name, or backup.Federation.
func nameOf(group string) string {
	if group == backup.Federation {
		return "the federation"
	}
	return "region " + group
}

// A downError means that a group has no leader that answers.
type downError struct{ last error }

func (e downError) Error() string {
	return "it has no leader that answers (" + failure.Message(e.last) + ")"
}

// ask calls each member of a group in turn, until its leader has answered.
func ask[Reply any](
	ctx context.Context, d Deployment, group string, call func(backuppb.BackupClient) (Reply, error),
) (reply Reply, _ error) {
	members := d.Directory.GetRegions()[group].GetSchedulers()
	if group == backup.Federation {
		members = d.Directory.GetVoters()
		if len(members) == 0 {
			members = d.Voters
		}
	}
	// With a handshake for each call, a scheduler that stands still is found out in seconds.
	transport := d.Credentials.Transport(identity.ID{Role: identity.Scheduler, Region: group})
	transport.DisableKeepAlives = true
	client := &http.Client{Transport: transport}
	readLimit := connect.WithReadMaxBytes(backup.MaxPartBytes)
	err := errors.New("it has no schedulers")
	for began := time.Now(); time.Since(began) < leaderWait; {
		for _, member := range members {
			reply, err = call(backuppb.NewBackupClient(client, "https://"+member.Address, readLimit))
			if err == nil || isLeadersAnswer(err) {
				return reply, err
			}
		}
		select {
		case <-ctx.Done():
			return reply, ctx.Err()
		case <-time.After(retryPause):
		}
	}
	return reply, downError{err}
}

// isLeadersAnswer reports whether an error is final, and no reason to ask again.
func isLeadersAnswer(err error) bool {
	reason := failure.ReasonOf(err)
	return connect.IsWireError(err) && reason != failure.NotLeader && reason != failure.Raced
}

// askEach asks groups side by side. Each has a reply or an error.
func askEach[Reply any](
	ctx context.Context, d Deployment, groups []string, call func(string, backuppb.BackupClient) (Reply, error),
) (map[string]Reply, map[string]error) {
	replies := map[string]Reply{}
	errs := map[string]error{}
	var mu sync.Mutex
	var wg sync.WaitGroup
	for _, group := range groups {
		wg.Go(func() {
			reply, err := ask(ctx, d, group, func(client backuppb.BackupClient) (Reply, error) { return call(group, client) })
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				errs[group] = err
			} else {
				replies[group] = reply
			}
		})
	}
	wg.Wait()
	return replies, errs
}

// refusal is what the operator is told of a group's error. The backup service uses RPC codes in
// their usual senses, for which there are no failure reasons.
func refusal(group string, err error, advice string) error {
	status := http.StatusServiceUnavailable
	switch connect.CodeOf(err) {
	case connect.CodeAlreadyExists, connect.CodeFailedPrecondition:
		status = http.StatusConflict
	case connect.CodeInvalidArgument:
		status = http.StatusBadRequest
	case connect.CodePermissionDenied:
		status = http.StatusForbidden
	}
	return api.Errorf(status, "%s: %s; %s", nameOf(group), failure.Message(err), advice)
}

// firstRefusal returns nil if there are no errors.
func firstRefusal(errs map[string]error, advice string) error {
	if len(errs) == 0 {
		return nil
	}
	group := slices.Min(slices.Collect(maps.Keys(errs)))
	return refusal(group, errs[group], advice)
}
