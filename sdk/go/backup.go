package skerry

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"skerry.dev/skerry/proto/api"
)

// Backup returns the bytes of a new backup, which the caller has to close. Only reading all
// of it with the admin key shows that it is whole. partial leaves out regions that are down.
func (a *Admin) Backup(ctx context.Context, partial bool) (io.ReadCloser, error) {
	header := http.Header{}
	header.Set(api.HeaderAPIKey, a.client.key)
	resp, err := a.client.send(ctx, http.MethodPost, "/admin/backup?partial="+strconv.FormatBool(partial), header, nil)
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}

// Restore takes a deployment that runs back to a backup. Regions may then be quarantined until FinishRestore.
func (a *Admin) Restore(
	ctx context.Context, backup io.Reader, opts api.RestoreOptions,
) (result api.Restoration, _ error) {
	query := url.Values{
		"federation":  {strconv.FormatBool(opts.Federation)},
		"revokedKeys": {strconv.FormatBool(opts.RevokedKeys)},
		"hold":        {strconv.FormatBool(opts.Hold)},
		"dryRun":      {strconv.FormatBool(opts.DryRun)},
	}
	if len(opts.Regions) > 0 {
		query.Set("regions", strings.Join(opts.Regions, ","))
	}
	target := a.client.url + "/admin/restore?" + query.Encode()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, target, io.NopCloser(backup))
	if err != nil {
		return result, err
	}
	req.Header.Set(api.HeaderAPIKey, a.client.key)
	req.Header.Set("Content-Type", "application/octet-stream")
	resp, err := a.client.do(req)
	if err != nil {
		return result, err
	}
	defer resp.Body.Close()
	err = json.NewDecoder(io.LimitReader(resp.Body, int64(a.client.maxReply))).Decode(&result)
	return result, err
}

// FinishRestore lets all that is quarantined after a restore or a recovery go on.
func (a *Admin) FinishRestore(ctx context.Context, opts api.FinishRestore) (api.Restoration, error) {
	return call[api.Restoration](ctx, a.client, http.MethodPost, "/admin/restore/finish", opts)
}
