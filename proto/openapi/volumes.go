package openapi

func init() {
	area("Volumes", "Files that outlive sandboxes.",
		Operation{Route: "POST /volumes", Summary: "Refused with 501"},
	)
}
