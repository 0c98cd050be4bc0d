package openapi

import (
	"slices"

	"skerry.dev/skerry/proto/api"
)

func init() {
	at := text("path", "From the volume's top directory. It is required.")
	making := func(force string) []Param {
		return []Param{
			at,
			integer("uid", "The owner."),
			integer("gid", "The group."),
			integer("mode", "The permission bits, in decimal."),
			boolean("force", force),
		}
	}
	content := []Operation{
		{
			Route:   "GET /volumecontent/:id/path",
			Summary: "Describe a file, a directory or a link",
			Query:   []Param{at},
			Replies: Replies{200: api.VolumeEntry{}},
		},
		{
			Route:   "PATCH /volumecontent/:id/path",
			Summary: "Change an owner or a mode",
			Query:   []Param{at},
			Body:    api.VolumeMetadata{},
			Replies: Replies{200: api.VolumeEntry{}},
		},
		{
			Route:   "DELETE /volumecontent/:id/path",
			Summary: "Remove a file, or a directory with all that is in it",
			Query:   []Param{at},
			Replies: Replies{204: nil},
		},
		{
			Route:   "GET /volumecontent/:id/dir",
			Summary: "List a directory",
			Query:   []Param{at, integer("depth", "How many levels; 1 if left out.")},
			Replies: Replies{200: []api.VolumeEntry{}},
		},
		{
			Route:   "POST /volumecontent/:id/dir",
			Summary: "Make a directory",
			Query:   making("Make its parents too, and do not mind if it exists."),
			Replies: Replies{201: api.VolumeEntry{}},
		},
		{
			Route:   "GET /volumecontent/:id/file",
			Summary: "Download a file",
			Query:   []Param{at},
			Headers: []Param{text("Range", "The bytes wanted.")},
			Replies: Replies{200: raw("application/octet-stream"), 206: raw("application/octet-stream")},
		},
		{
			Route:   "PUT /volumecontent/:id/file",
			Summary: "Upload a file, whole or not at all",
			Query:   making("If true, make its parents. If false, refuse to replace a file."),
			Body:    raw("application/octet-stream"),
			Replies: Replies{201: api.VolumeEntry{}},
		},
	}
	for i := range content {
		content[i].Auth = []Credential{
			{"volumeToken", "", "A volume's token. It lasts as long as the API key that it was given to."},
		}
	}
	home := []Param{text(api.HeaderRegion, "Where its files are.")}
	area("Volumes", "Files that outlive sandboxes.", slices.Concat([]Operation{
		{
			Route:        "POST /volumes",
			Summary:      "Make a volume",
			Body:         api.NewVolume{},
			Required:     []string{"name"},
			Headers:      []Param{location},
			Replies:      Replies{201: api.Volume{}},
			ReplyHeaders: home,
		},
		{
			Route:        "GET /volumes",
			Summary:      "List volumes by name",
			Replies:      Replies{200: []api.Volume{}},
			ReplyHeaders: []Param{missingRegions},
		},
		{
			Route:        "GET /volumes/:id",
			Summary:      "Describe a volume, with a token",
			Replies:      Replies{200: api.Volume{}},
			ReplyHeaders: home,
		},
		{
			Route:   "DELETE /volumes/:id",
			Summary: "Delete a volume and its files, even if it is mounted",
			Replies: Replies{204: nil},
		},
	}, content)...)

	explain[api.NewVolume]("region", "The nearest that the tenant may use, if left out.")
	explain[api.NewVolume]("sizeMB", "The most that it can hold; 10240 if left out.")
	explain[api.Volume]("rewound", "Set if it has ever come back from a copy that may have lacked writes.")
	explain[api.Volume]("recoveredFrom", "The ID of the volume whose lost writes this one holds.")
	explain[api.VolumeEntry]("type", "What it is.", "file", "directory", "symlink")
}
