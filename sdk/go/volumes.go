package skerry

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"

	"skerry.dev/skerry/proto/api"
)

// A Volume is a handle on files that outlive sandboxes. Its paths start at its own top directory.
type Volume struct {
	api.Volume
	client *Client
}

// CreateVolume makes an empty volume, which a sandbox's create can mount by its name.
func (c *Client) CreateVolume(ctx context.Context, volume api.NewVolume) (*Volume, error) {
	return c.volume(call[api.Volume](ctx, c, http.MethodPost, "/volumes", volume))
}

// Volume returns the volume with an ID.
func (c *Client) Volume(ctx context.Context, id string) (*Volume, error) {
	return c.volume(call[api.Volume](ctx, c, http.MethodGet, "/volumes/"+url.PathEscape(id), nil))
}

func (c *Client) volume(info api.Volume, err error) (*Volume, error) {
	if err != nil {
		return nil, err
	}
	return &Volume{info, c}, nil
}

// Volumes lists the tenant's, by name.
func (c *Client) Volumes(ctx context.Context) ([]api.Volume, error) {
	return call[[]api.Volume](ctx, c, http.MethodGet, "/volumes", nil)
}

// DeleteVolume deletes a volume and its files, even if it is mounted.
func (c *Client) DeleteVolume(ctx context.Context, id string) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, "/volumes/"+url.PathEscape(id), nil)
	return err
}

func (v *Volume) route(kind string, query url.Values) string {
	return "/volumecontent/" + url.PathEscape(v.VolumeID) + "/" + kind + "?" + query.Encode()
}

func (v *Volume) header() http.Header { return http.Header{"Authorization": {"Bearer " + v.Token}} }

// Write makes or replaces a file, whole or not at all, and makes its directories.
func (v *Volume) Write(ctx context.Context, path string, content io.Reader) (entry api.VolumeEntry, _ error) {
	route := v.route("file", url.Values{"path": {path}, "force": {"true"}})
	req, err := http.NewRequestWithContext(ctx, http.MethodPut, v.client.url+route, content)
	if err != nil {
		return entry, err
	}
	req.Header = v.header()
	resp, err := v.client.do(req)
	if err != nil {
		return entry, err
	}
	defer resp.Body.Close()
	err = json.NewDecoder(io.LimitReader(resp.Body, int64(v.client.maxReply))).Decode(&entry)
	return entry, err
}

// Open streams a file. The caller closes it.
func (v *Volume) Open(ctx context.Context, path string) (io.ReadCloser, error) {
	resp, err := v.client.send(ctx, http.MethodGet, v.route("file", url.Values{"path": {path}}), v.header(), nil)
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}

// List returns what is in a directory, by name.
func (v *Volume) List(ctx context.Context, path string) ([]api.VolumeEntry, error) {
	route := v.route("dir", url.Values{"path": {path}})
	entries, _, err := exchange[[]api.VolumeEntry](ctx, v.client, http.MethodGet, route, v.header(), nil)
	return entries, err
}

// Remove removes a file, or a directory with all that is in it.
func (v *Volume) Remove(ctx context.Context, path string) error {
	route := v.route("path", url.Values{"path": {path}})
	_, _, err := exchange[struct{}](ctx, v.client, http.MethodDelete, route, v.header(), nil)
	return err
}
