package openapi

import "skerry.dev/skerry/proto/api"

func init() {
	auth := []Credential{tenantKey, {"pistonKey", "Authorization", "Any of a tenant's keys: bare, Bearer or Basic."}}
	var routes []Operation
	for _, prefix := range []string{"/api/v2", "/api/v2/piston"} {
		routes = append(routes,
			Operation{
				Route:   "GET " + prefix + "/runtimes",
				Summary: "List the stock image's languages, with their versions",
				Auth:    auth,
				Replies: Replies{200: []api.PistonRuntime{}},
			},
			Operation{
				Route:    "POST " + prefix + "/execute",
				Summary:  "Compile and run a program, in a sandbox of its own that has no network",
				Auth:     auth,
				Headers:  []Param{location},
				Body:     api.PistonJob{},
				Required: []string{"language", "version", "files"},
				Replies:  Replies{200: api.PistonResult{}},
			})
	}
	area("Piston", "Piston's API, at the paths of a server of one's own and of the public one.", routes...)

	explain[api.PistonJob]("version", "A version, or a selector such as * or 3.x.")
	explain[api.PistonJob]("files", "The first one in utf8 is the main file.")
	explain[api.PistonFile]("encoding", "utf8, which is the default, base64 or hex.")
	explain[api.PistonResult]("run", "The same as compile, if that has failed.")
	explain[api.PistonStage]("status",
		"RE for an exit code, SG for a signal or the memory limit, TO for a time limit, OL or EL for too much output.")
}
