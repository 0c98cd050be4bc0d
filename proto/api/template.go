package api

import "time"

// The statuses of a build.
const (
	BuildWaiting  = "waiting"
	BuildBuilding = "building"
	BuildReady    = "ready"
	BuildError    = "error"
)

// DescribeStatus is for people. It tells a build that is queued from one that waits for its recipe.
func DescribeStatus(status string, queued bool) string {
	if queued {
		return "queued"
	}
	return status
}

// TemplateImagePrefix starts the name of an image that stands for a template, as in
// a Dockerfile's FROM template/base.
const TemplateImagePrefix = "template/"

// NewBuild asks for a build of a template, which is made if it is new.
type NewBuild struct {
	// Name may end with ":" and a tag.
	Name string `json:"name"`
	// Alias is what older clients call Name.
	Alias         string   `json:"alias,omitempty"`
	Tags          []string `json:"tags,omitempty"`
	CPUCount      uint32   `json:"cpuCount,omitempty"`
	MemoryMB      uint32   `json:"memoryMB,omitempty"`
	MinFreeDiskMB uint32   `json:"minFreeDiskMb,omitempty"`
	// If PoolSize is nil, the template keeps its present pool size.
	PoolSize *uint32 `json:"poolSize,omitempty"`
}

// RequestedBuild waits for its files and its Recipe.
type RequestedBuild struct {
	TemplateID string   `json:"templateID"`
	BuildID    string   `json:"buildID"`
	Public     bool     `json:"public"`
	Names      []string `json:"names"`
	Aliases    []string `json:"aliases"`
	Tags       []string `json:"tags"`
}

// FileUpload says where a tar archive can be put, with no key.
type FileUpload struct {
	Present bool   `json:"present"`
	URL     string `json:"url"`
}

// Recipe starts a build. It has one of the three sources, or else a Dockerfile.
type Recipe struct {
	FromImage    string `json:"fromImage,omitempty"`
	FromTemplate string `json:"fromTemplate,omitempty"`
	// FromArchive is the hash of an upload.
	FromArchive       string    `json:"fromArchive,omitempty"`
	FromImageRegistry *Registry `json:"fromImageRegistry,omitempty"`
	// ImageDefaults keeps the user and the directory that an image or an archive names.
	ImageDefaults bool `json:"imageDefaults,omitempty"`
	// Dockerfile takes the place of the source and the steps.
	Dockerfile *Dockerfile `json:"dockerfile,omitempty"`
	// Force takes no step from the cache.
	Force    bool   `json:"force,omitempty"`
	Steps    []Step `json:"steps,omitempty"`
	StartCmd string `json:"startCmd,omitempty"`
	ReadyCmd string `json:"readyCmd,omitempty"`
}

// Dockerfile is built by Docker's rules.
type Dockerfile struct {
	Text string `json:"text"`
	// Target names the stage that becomes the template. Empty means the last.
	Target string `json:"target,omitempty"`
	// Args are the values for ARG.
	Args map[string]string `json:"args,omitempty"`
	// Files are the hashes of uploads, by the path or pattern in the context that each has.
	// The one for "." serves all that have none of their own.
	Files map[string]string `json:"files,omitempty"`
	// Secrets are for RUN --mount=type=secret, by their IDs. They are never stored.
	Secrets map[string][]byte `json:"secrets,omitempty"`
	// Registry is the host that FromImageRegistry is for. It is needed only if that is not clear.
	Registry string `json:"registry,omitempty"`
}

// Registry holds the credentials for an image.
type Registry struct {
	// Type is "registry", or "gcp" with ServiceAccountJSON.
	Type               string `json:"type"`
	Username           string `json:"username,omitempty"`
	Password           string `json:"password,omitempty"`
	ServiceAccountJSON string `json:"serviceAccountJson,omitempty"`
	// These are read only to be refused with advice.
	AWSAccessKeyID     string `json:"awsAccessKeyId,omitempty"`
	AWSSecretAccessKey string `json:"awsSecretAccessKey,omitempty"`
	AWSRegion          string `json:"awsRegion,omitempty"`
}

// Step is one step of a Recipe.
type Step struct {
	Type      string   `json:"type"`
	Args      []string `json:"args"`
	FilesHash string   `json:"filesHash,omitempty"`
	Force     bool     `json:"force,omitempty"`
	// Quoted says that its values are words of a Dockerfile, which still have their quotes.
	Quoted bool `json:"quoted,omitempty"`
	// E2B's clients act on these themselves, and send them along.
	ForceUpload     bool `json:"forceUpload,omitempty"`
	ResolveSymlinks bool `json:"resolveSymlinks,omitempty"`
	Gzip            bool `json:"gzip,omitempty"`
}

// Cancellation ends one of a template's builds, or without a BuildID all that have not ended.
type Cancellation struct {
	BuildID string `json:"buildID,omitempty"`
}

// CancelledBuilds answers a Cancellation.
type CancelledBuilds struct {
	BuildIDs []string `json:"buildIDs"`
}

// BuildStatus has a page of the build's log.
type BuildStatus struct {
	TemplateID string         `json:"templateID"`
	BuildID    string         `json:"buildID"`
	Status     string         `json:"status"`
	Queued     bool           `json:"queued"`
	Logs       []string       `json:"logs"`
	LogEntries []BuildLogLine `json:"logEntries"`
	Reason     *BuildFailure  `json:"reason,omitempty"`
}

// BuildLogLine is a build's own remark, or a line of a command's output.
type BuildLogLine struct {
	Timestamp time.Time `json:"timestamp"`
	Level     string    `json:"level"`
	Message   string    `json:"message"`
	Step      string    `json:"step,omitempty"`
}

// BuildFailure says why a build has failed.
type BuildFailure struct {
	Message string `json:"message"`
	// Step is "base", a number from 1, or "finalize". For a Dockerfile, the number is a line's.
	Step string `json:"step,omitempty"`
}

// Build is one in a template's history.
type Build struct {
	BuildID     string     `json:"buildID"`
	Status      string     `json:"status"`
	Queued      bool       `json:"queued"`
	Tags        []string   `json:"tags"`
	CreatedAt   time.Time  `json:"createdAt"`
	UpdatedAt   time.Time  `json:"updatedAt"`
	FinishedAt  *time.Time `json:"finishedAt,omitempty"`
	CPUCount    uint32     `json:"cpuCount"`
	MemoryMB    uint32     `json:"memoryMB"`
	DiskSizeMB  uint32     `json:"diskSizeMB"`
	EnvdVersion string     `json:"envdVersion"`
}

// TemplateInfo is a template as a tenant sees it. Its size is that of the build that its
// name stands for, or else of its last.
type TemplateInfo struct {
	TemplateID string   `json:"templateID"`
	Names      []string `json:"names"`
	Aliases    []string `json:"aliases"`
	// Both are true of the operator's templates, and of no other.
	Public    bool `json:"public"`
	IsDefault bool `json:"isDefault"`
	// Image is set for an implicit template, which creates have asked for by naming that image.
	Image string `json:"image,omitempty"`

	BuildID      string    `json:"buildID"`
	BuildStatus  string    `json:"buildStatus"`
	BuildQueued  bool      `json:"buildQueued"`
	BuildCount   uint32    `json:"buildCount"`
	DefaultBuild *Build    `json:"defaultBuild,omitempty"`
	CPUCount     uint32    `json:"cpuCount"`
	MemoryMB     uint32    `json:"memoryMB"`
	DiskSizeMB   uint32    `json:"diskSizeMB"`
	PoolSize     uint32    `json:"poolSize"`
	ImageMB      int64     `json:"imageMB"`
	EnvdVersion  string    `json:"envdVersion"`
	CreatedAt    time.Time `json:"createdAt"`
	UpdatedAt    time.Time `json:"updatedAt"`

	// E2B's clients need these, and Skerry does not track them.
	CreatedBy     *struct{}  `json:"createdBy"`
	LastSpawnedAt *time.Time `json:"lastSpawnedAt"`
	SpawnCount    int        `json:"spawnCount"`
}

// TemplateWithBuilds has a page of a template's history.
type TemplateWithBuilds struct {
	TemplateInfo
	Builds []Build `json:"builds"`
}

// TemplateAlias answers whether a name is in use.
type TemplateAlias struct {
	TemplateID string `json:"templateID"`
	Public     bool   `json:"public"`
}

// TemplateUpdate can only keep a template private.
type TemplateUpdate struct {
	Public bool `json:"public"`
}

// TemplateNames answers a TemplateUpdate.
type TemplateNames struct {
	Names []string `json:"names"`
}

// NewTags gives tags to the build that Target names, as NAME:TAG or NAME:BUILD.
type NewTags struct {
	Target string   `json:"target"`
	Tags   []string `json:"tags"`
}

// AssignedTags answers NewTags.
type AssignedTags struct {
	BuildID string   `json:"buildID"`
	Tags    []string `json:"tags"`
}

// RemovedTags takes tags from a template.
type RemovedTags struct {
	Name string   `json:"name"`
	Tags []string `json:"tags"`
}

// Tag is a name for one build of a template.
type Tag struct {
	Tag       string    `json:"tag"`
	BuildID   string    `json:"buildID"`
	CreatedAt time.Time `json:"createdAt"`
}
