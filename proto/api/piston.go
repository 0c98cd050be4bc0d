package api

// These are the JSON of Piston's API, whose names its clients fix.

// PistonRuntime is one entry of GET /api/v2/runtimes.
type PistonRuntime struct {
	Language string   `json:"language"`
	Version  string   `json:"version"`
	Aliases  []string `json:"aliases"`
	Runtime  string   `json:"runtime,omitempty"`
}

// PistonJob is the body of POST /api/v2/execute.
type PistonJob struct {
	Language string       `json:"language"`
	Version  string       `json:"version"`
	Files    []PistonFile `json:"files"`
	Stdin    string       `json:"stdin,omitempty"`
	Args     []string     `json:"args,omitempty"`

	// These are in milliseconds.
	CompileTimeout float64 `json:"compile_timeout,omitempty"`
	RunTimeout     float64 `json:"run_timeout,omitempty"`
	CompileCPUTime float64 `json:"compile_cpu_time,omitempty"`
	RunCPUTime     float64 `json:"run_cpu_time,omitempty"`
	// These are in bytes.
	CompileMemoryLimit float64 `json:"compile_memory_limit,omitempty"`
	RunMemoryLimit     float64 `json:"run_memory_limit,omitempty"`
}

// PistonFile is one of a job's files.
type PistonFile struct {
	Name     string  `json:"name,omitempty"`
	Content  *string `json:"content"`
	Encoding string  `json:"encoding,omitempty"`
}

// PistonResult answers a job.
type PistonResult struct {
	Language string       `json:"language"`
	Version  string       `json:"version"`
	Compile  *PistonStage `json:"compile,omitempty"`
	Run      PistonStage  `json:"run"`
}

// PistonStage says how a compiler or a program has ended.
type PistonStage struct {
	Stdout   string  `json:"stdout"`
	Stderr   string  `json:"stderr"`
	Output   string  `json:"output"`
	Code     *int    `json:"code"`
	Signal   *string `json:"signal"`
	Message  *string `json:"message"`
	Status   *string `json:"status"`
	CPUTime  int64   `json:"cpu_time"`  // milliseconds
	WallTime int64   `json:"wall_time"` // milliseconds
	Memory   int64   `json:"memory"`    // bytes
}
